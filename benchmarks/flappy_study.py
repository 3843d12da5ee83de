"""
Measure the figures of docs/flappy.md, through the same training code as the command line.

    python benchmarks/flappy_study.py stochastic distances    # every seed of these studies
    python benchmarks/flappy_study.py paper_plain --seeds 2   # one cell
    python benchmarks/flappy_study.py ceiling                 # the best mean score that the gusts allow
    python benchmarks/flappy_study.py buy_and_hold            # on the episodes that score paper_trading
    python benchmarks/flappy_study.py                         # show the stored cells, and the missing ones

A cell is one study's run with one training seed. Each finished cell is added to the results file and is
skipped from then on; delete its row to measure it again. Times are CPU seconds on one thread.
"""

import argparse
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_semioffline import Run, make_vec_env, train
from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.env import FlappyBirdEnv
from sb3_semioffline.files import write_text
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.play import play

RESULTS = Path(__file__).parent / "results" / "flappy.csv"
COLUMNS = ["study", "seed", "steps", "cpu_seconds", "cap", "mean", "worst", "take_off"]
N_COURSES = 20
FIRST_COURSE = 2_000_000  # Far from the seeds of training and of validation
TAKE_OFF_PIPES = 10  # Learning has taken off at the first validation that averages this
CEILING_PIPES = 5000


@dataclass(frozen=True)
class Study:
    """What is given to ``train``, and the most pipes that a course counts."""

    env: str = "FlappyBird-v0"
    preset: str = "default"
    env_kwargs: dict = field(default_factory=dict)
    hyperparams: dict = field(default_factory=dict)
    seeds: tuple[int, ...] = (1, 2, 3)
    cap: int | None = CEILING_PIPES


STUDIES = {
    "default": Study(seeds=(6, 7, 8, 9, 10), cap=20_000),
    "stochastic": Study(env_kwargs={"stochastic": True}),
    "distances": Study(env_kwargs={"observation": "distances"}, seeds=(4, 5, 6)),
    "pixels": Study(env_kwargs={"observation": "pixels"}, seeds=(4, 5, 6)),
    "paper_plain": Study(preset="paper", hyperparams={"policy_kwargs": {"dropout": 0.0, "kaiming": False}}),
    "paper_dropout_kaiming": Study(preset="paper"),
    "paper_trading": Study(env="Trading-v0", preset="paper", seeds=(1,), cap=None),
}


def mean_and_worst(scores: list[float] | list[int]) -> dict[str, float]:
    return {"mean": round(mean(scores), 3), "worst": round(min(scores), 3)}


def measure(name: str, seed: int, folder: Path) -> dict[str, object]:
    """Train and score one cell. Returns its row of the results."""
    study = STUDIES[name]
    started = time.process_time()
    run = train(
        "dqn",
        study.env,
        seed=seed,
        preset=study.preset,
        env_kwargs=study.env_kwargs,
        hyperparams=study.hyperparams,
        folder=folder,
    )
    cpu_seconds = round(time.process_time() - started)
    is_trading = study.env == "Trading-v0"
    scores = profits(run) if is_trading else pipes(run, study.cap)
    return {
        "study": name,
        "seed": seed,
        "steps": run.result["steps"],
        "cpu_seconds": cpu_seconds,
        "cap": study.cap,
        **mean_and_worst(scores),
        "take_off": None if is_trading else take_off(run),
    }


def pipes(run: Run, cap: int | None) -> list[int]:
    """The run's score on each of the unseen courses."""
    return play(
        run.model(),
        run.env_kwargs(),
        frame_stack=run.config.frame_stack,
        seed=FIRST_COURSE,
        n_episodes=N_COURSES,
        max_pipes=cap,
        render=False,
    )


def profits(run: Run) -> list[float]:
    """Episodes' profits over the starting cash. They lie in the training span, as the paper's do."""
    env = make_vec_env(run.config.env, N_COURSES, FIRST_COURSE, **run.env_kwargs())
    rewards, _ = evaluate_policy(run.model(), env, N_COURSES, return_episode_rewards=True)
    return np.asarray(rewards).tolist()


def take_off(run: Run) -> int | None:
    """The number of episodes played when learning took off, if it did."""
    progress = pd.read_csv(run.path / "progress.csv")
    episodes = progress["time/episodes"][progress["validation/score"] >= TAKE_OFF_PIPES]
    return int(episodes.min()) if len(episodes) else None


def ceiling(course_seed: int, cap: int) -> float:
    """
    The best expected score on a course of the stochastic game, by dynamic programming on ``physics.step``.

    The player knows every pipe and its drift, but no gust before it blows. An agent sees less, so none
    can expect more.
    """
    env = FlappyBirdEnv(stochastic=True)
    env.reset(seed=course_seed)
    # The pipes move alike whatever the bird does, so any flight lists them.
    frames = [env.state]
    while frames[-1].score < cap:
        frames.append(physics.step(frames[-1], False, env.rules)[0])

    # A table has a row for each height and a column for each speed. It reaches above the highest flap.
    heights = np.arange(3 * physics.CEILING, physics.GROUND)
    speeds = np.arange(physics.FLAP_SPEED, physics.TOP_SPEED + 1)
    y, speed = np.meshgrid(heights, speeds, indexing="ij")
    # The winds whose next roll is a gust downwards, a gust upwards, and calm.
    winds = [roll * physics.INVERSE % physics.MODULUS for roll in (0, 1, 2)]
    chances = np.array([1, 1, physics.GUST_ODDS - 2]) / physics.GUST_ODDS

    def place_after(flap: bool, wind: int) -> np.ndarray:
        """Where in the flattened table each of its birds is a frame later."""
        after = physics.step(replace(env.state, y=y, speed=speed, wind=wind), flap, env.rules)[0]
        return np.ravel_multi_index((after.y - heights[0], after.speed - speeds[0]), y.shape, mode="clip").ravel()

    places = np.array([[place_after(flap, wind) for wind in winds] for flap in (False, True)])

    # Backwards from the last frame: the pipes that a bird in each place can still expect.
    expected = np.zeros(y.shape)
    for frame in reversed(frames[:-1]):
        # In calm air, a bird whose speed gravity is about to cancel stays at its height.
        hovering = replace(frame, y=heights, speed=-physics.GRAVITY, wind=winds[-1])
        _, scored, crashed = physics.step(hovering, False, env.rules)
        expected[crashed] = 0
        by_action = chances @ expected.take(places)
        expected = scored + by_action.max(axis=0).reshape(y.shape)
    return float(expected[env.state.y - heights[0], env.state.speed - speeds[0]])


def measure_ceiling() -> dict[str, object]:
    """The ceiling on the unseen courses, as a row of the results."""
    started = time.process_time()
    scores = [ceiling(FIRST_COURSE + course, CEILING_PIPES) for course in range(N_COURSES)]
    return {
        "study": "ceiling",
        "seed": 0,
        "cpu_seconds": round(time.process_time() - started),
        "cap": CEILING_PIPES,
        **mean_and_worst(scores),
    }


def measure_buy_and_hold() -> dict[str, object]:
    """The profits of spending all cash at once, on the episodes of ``profits``, as a row of the results."""
    config = make_config("dqn", "Trading-v0", preset="paper")
    settings = config.env_kwargs | {"validation_start": "none"}  # A run that does not validate trains on those days
    env = make_vec_env(config.env, N_COURSES, FIRST_COURSE, **settings)
    largest_purchase = np.full(N_COURSES, env.action_space.n - 1)
    env.reset()
    scores = sum(env.step(largest_purchase)[1] for _ in range(config.env_kwargs["episode_length"])).tolist()
    return {"study": "buy_and_hold", "seed": 0, **mean_and_worst(scores)}


# Rows to compare the agents with. They train nothing, and so have no seeds.
YARDSTICKS = {"ceiling": measure_ceiling, "buy_and_hold": measure_buy_and_hold}


def read_results(path: Path) -> pd.DataFrame:
    """The stored cells, as text, so that writing them back changes none."""
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS)
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def missing_cells(names: list[str], seeds: list[int] | None, path: Path) -> list[tuple[str, int]]:
    """The cells of these studies that the results lack, seed by seed, so that comparisons fill up evenly."""
    results = read_results(path)
    stored = set(zip(results["study"], results["seed"].astype(int), strict=True))
    cells = []
    for name in names:
        own_seeds = [0] if name in YARDSTICKS else seeds or STUDIES[name].seeds
        cells += [(name, seed) for seed in own_seeds if (name, seed) not in stored]
    return sorted(cells, key=lambda cell: cell[1])


def main() -> None:
    names = [*STUDIES, *YARDSTICKS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(names))
    parser.add_argument("--seeds", type=int, nargs="+", help="default: each study's own")
    parser.add_argument("--folder", type=Path, default=Path("logs/flappy_study"), help="where the runs go")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    for name in args.studies:
        if name not in names:
            parser.error(f"unknown study {name!r}; choose from: {', '.join(names)}")

    for name, seed in missing_cells(args.studies, args.seeds, args.results):
        print(f"Measuring {name}, seed {seed}", flush=True)
        row = YARDSTICKS[name]() if name in YARDSTICKS else measure(name, seed, args.folder)
        results = pd.concat([read_results(args.results), pd.DataFrame([row], dtype=object)])
        write_text(args.results, results.to_csv(index=False, lineterminator="\n"))

    print(read_results(args.results).to_string(index=False))
    for name, seed in missing_cells(names, None, args.results):
        print(f"Missing: {name}, seed {seed}")


if __name__ == "__main__":
    main()
