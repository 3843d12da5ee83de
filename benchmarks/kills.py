"""Kill a run and a sweep at random moments until each finishes: python benchmarks/kills.py"""

import random
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import sb3_semioffline as so

# Checkpoints come five times a second here, so that kills often land within a write.
START = """
from sb3_semioffline.zoo import cli, supervisor
supervisor.CHECKPOINT_SECONDS = 0.2
print(flush=True)
raise SystemExit(cli.main())
"""
SPEC = "algos: [hindsight]\nenvs: [Sp500Sample-v0]\nseeds: [0, 1, 2, 3, 4, 5]\nn_timesteps: 5000\nreports: false\n"


def run_for(seconds, *words):
    """Run a command, and SIGKILL it that long after its imports. Returns whether it was killed."""
    with subprocess.Popen(
        [sys.executable, "-c", START, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        process.stdout.readline()
        try:
            if process.wait(seconds):
                sys.exit(f"{words} failed")
            return False
        except subprocess.TimeoutExpired:
            process.kill()
            return True


def check_files(folder):
    for path in folder.rglob("*"):
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue  # a draft, which nothing reads
        if path.suffix in (".zip", ".npz"):
            assert zipfile.ZipFile(path).testzip() is None, path
        elif path.suffix == ".csv":
            pd.read_csv(path)
        elif path.name == "config.yml":
            assert so.Run(path.parent).result


if __name__ == "__main__":
    random.seed(0)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "spec.yml").write_text(SPEC)
        run = folder / "scmdp_sac" / "Sp500Sample-v0_1"
        train = ["train", "--algo", "scmdp_sac", "--env", "Sp500Sample-v0", "-f", folder]
        jobs = {
            "run": (lambda: ["train", "--resume", run] if run.exists() else train, 20, (0.5, 4)),
            "sweep": (lambda: ["sweep", folder / "spec.yml", "--out", folder / "sweep", "--jobs", 1], 20, (1, 9)),
        }
        for job, (words, most, moments) in jobs.items():
            kills = 0
            while run_for(random.uniform(*moments) if kills < most else None, *words()):
                kills += 1
                check_files(folder)
            check_files(folder)
            print(f"The {job} finished after {kills} kills, and every file was readable after each", flush=True)
        assert so.Run(run).result["finished"] and pd.read_csv(folder / "sweep" / "results.csv")["seed"].count() == 6
