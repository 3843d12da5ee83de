"""
Regenerate the figures of docs/flappy.md, through the same training code as the command line.

    python benchmarks/flappy_study.py default     # five full runs, 20 courses of 20,000 pipes each
    python benchmarks/flappy_study.py variants    # short runs of equal budget, and their learning curves

Times are CPU seconds of this process, which uses one thread.
"""

import argparse
import time
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_semioffline import KeepBest, make_vec_env
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.play import play
from sb3_semioffline.zoo.runs import Run
from sb3_semioffline.zoo.training import fit, make_model, train

ENV, N_COURSES, EARLY_SECONDS = "FlappyBird-v0", 20, 20
VARIANT_STEPS, VARIANT_PIPES, TAKE_OFF = 800_000, 500, 10
VALIDATION = {"n_evaluations": 16, "n_envs": 32, "env_kwargs": {"max_pipes": 25}, "stop_at": None}
KAIMING = {"policy_kwargs": {"kaiming": True}}
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "dropout and Kaiming": {"policy_kwargs": {"kaiming": True, "dropout": 0.1}},
    "Kaiming": KAIMING,
    "prioritised replay": KAIMING | {"prioritized_replay": True},
    "stochastic": KAIMING | {"env_kwargs": {"stochastic": True}},
    "distances": KAIMING | {"env_kwargs": {"observation": "distances"}},
    "position": KAIMING | {"env_kwargs": {"observation": "position"}},
}
PLOTTED = list(VARIANTS)[:4]


class EarlyWeights(BaseCallback):
    """Notes the weights that the run would keep if it were stopped after ``EARLY_SECONDS``."""

    def _on_training_start(self) -> None:
        self.started, self.weights = time.process_time(), None

    def _on_step(self) -> bool:
        keep_best = next(c for c in self.locals["callback"].callbacks if isinstance(c, KeepBest))
        if time.process_time() - self.started <= EARLY_SECONDS:
            self.weights = keep_best.best.get("weights")
        return True

    def _on_training_end(self) -> None:
        self._on_step()


def scores(model: Any, run: Run, max_pipes: int) -> list[int]:
    return play(model, run.env_kwargs(), seed=0, n_episodes=N_COURSES, max_pipes=max_pipes, render=False)


@th.inference_mode()
def marathon(models: list[Any]) -> np.ndarray:
    """
    Scores up to 20,000 pipes, a row an agent; agent k plays the courses of seeds 20k to 20k + 19.

    That is 720,000 frames whose cost is all overhead, so the networks are stacked and share one batch.
    """
    networks = [[layer for layer in model.q_net.q_net if isinstance(layer, th.nn.Linear)] for model in models]
    layers = [
        (th.stack([layer.bias[None] for layer in level]), th.stack([layer.weight.T for layer in level]))
        for level in zip(*networks, strict=True)
    ]
    batch = make_vec_env(ENV, len(models) * N_COURSES, seed=0, max_pipes=20_000)
    observations, found = batch.reset(), {}
    while len(found) < batch.num_envs:
        values = th.from_numpy(observations).view(len(models), N_COURSES, -1)
        for depth, (bias, weight) in enumerate(layers):
            values = th.baddbmm(bias, values.relu_() if depth else values, weight)
        observations, _, dones, infos = batch.step(values.numpy().argmax(axis=2))
        for row in dones.nonzero()[0].tolist():
            found.setdefault(row, infos[row]["score"])
    return np.reshape([found[row] for row in range(batch.num_envs)], (-1, N_COURSES))


def default(folder: Path, seeds: list[int]) -> None:
    models = []
    for seed in seeds:
        config, early = make_config("dqn", ENV, seed=seed), EarlyWeights()
        model = make_model(config, config.env_kwargs, "cpu", None)
        run = fit(Run.create(folder, config, model.env.env), model, False, watcher=early)
        seconds = time.process_time() - early.started
        models.append(run.model())
        if early.weights:
            model.policy.load_state_dict(early.weights)
        early_mean = mean(scores(model, run, 1000)) if early.weights else 0
        print(f"seed {seed}: {run.result['steps']} steps, {seconds:.0f} s; early mean {early_mean:.0f}", flush=True)
    for seed, row in zip(seeds, marathon(models), strict=True):
        print(f"seed {seed}: mean {row.mean():.0f}, worst course {row.min()}")


def variants(folder: Path, seeds: list[int], names: list[str], figure: Path) -> None:
    curves: dict[str, list[pd.DataFrame]] = {}
    for name in names:
        for seed in seeds:
            started = time.process_time()
            settings = VARIANTS[name] | {"validation": VALIDATION}
            run = train("dqn", ENV, folder=folder, seed=seed, n_timesteps=VARIANT_STEPS, hyperparams=settings)
            seconds = time.process_time() - started
            curve = pd.read_csv(run.path / "progress.csv").dropna(subset="validation/score")
            curves.setdefault(name, []).append(curve)
            take_off = curve["time/episodes"][curve["validation/score"] >= TAKE_OFF].min()
            score = mean(scores(run.model(), run, VARIANT_PIPES))
            print(f"{name}, seed {seed}: mean {score:.1f}, takes off at {take_off}, {seconds:.0f} s", flush=True)
    if curves.keys() >= set(PLOTTED):
        plot({name: curves[name] for name in PLOTTED}, figure)


def plot(curves: dict[str, list[pd.DataFrame]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.8), layout="constrained")
    panels = figure.subplots(1, len(curves), sharex=True, sharey=True)
    for axes, (name, runs) in zip(panels, curves.items(), strict=True):
        for curve in runs:
            axes.plot(curve["time/total_timesteps"] / 1000, curve["validation/score"])
        axes.set(title=name, xlabel="thousand steps")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("validation pipes, of 25")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["default", "variants"])
    parser.add_argument("--seeds", type=int, nargs="+", help="default: 6 to 10, or 1 to 3 for the variants")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="VARIANT")
    parser.add_argument("--folder", type=Path, default=Path("logs/flappy_study"))
    parser.add_argument("--figure", type=Path, default=Path("docs/images/flappy_curves.png"))
    args = parser.parse_args()
    if args.study == "default":
        default(args.folder, args.seeds or [6, 7, 8, 9, 10])
    else:
        variants(args.folder, args.seeds or [1, 2, 3], args.only, args.figure)
