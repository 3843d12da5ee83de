"""
This package beside its peers, in one run: make benchmark

Each figure is the best of three one-second spells of wall time (longer for learners), after a warm-up.
"""

import argparse
import itertools
import runpy
import subprocess
import sys
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

import sb3_semioffline as so
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.models import make_model

ASSETS = 86
PRICES = so.synthetic_prices("none", assets=ASSETS, seed=7)
THREADS = th.get_num_threads()


def rate(work, seconds=1.0):
    """Units a second, where a call of `work` returns the units that it did."""
    work()
    best = 0.0
    for _ in range(3):
        start, done = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            done += work()
        best = max(best, done / elapsed)
    return best


def single(env, draw=None):
    env.action_space.seed(0)
    actions = [(draw or env.action_space.sample)() for _ in range(500)]
    env.reset(seed=0)

    def work():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return rate(work)


def batched(env, draw=None):
    env.action_space.seed(0)
    draw = draw or env.action_space.sample
    actions = itertools.cycle([np.array([draw() for _ in range(env.num_envs)]) for _ in range(37)])
    env.reset()
    return rate(lambda: sum(len(env.step(next(actions))[1]) for _ in range(50)))


def updates(model):
    """Updates a second, acting and replay included."""
    steps = 4 * model.n_envs

    def work():
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        return 4 * model.gradient_steps

    model.learn(112)
    return rate(work, 1.5)


def learners():
    import sbx

    for n_envs, gradient_steps in ((16, 4), (1, 1)):
        work = f"updates/s, {gradient_steps} for each step of {n_envs} env(s)"
        for covariance in ("factors", "full"):
            settings = {"data": PRICES, "covariance": covariance}
            config = make_config(
                "scmdp_sac", "Portfolio-v0", hyperparams={"n_envs": n_envs, "gradient_steps": gradient_steps}
            )
            yield work, f"ours, {covariance}", updates(make_model(config, settings, "cpu", None))
            th.set_num_threads(THREADS)
            for name, cls in (("SB3 SAC", SAC), ("SBX SAC", sbx.SAC)):
                # SBX cannot flatten a Dict of matrices itself.
                flat = {"env_kwargs": settings, "wrapper_class": gym.wrappers.FlattenObservation}
                env = make_vec_env(partial(gym.make, "Portfolio-v0"), n_envs, **flat)
                model = cls("MlpPolicy", env, batch_size=32, buffer_size=5000, gradient_steps=gradient_steps)
                yield work, f"{name}, {covariance}", updates(model)


def replay():
    ours = so.SCMDPSAC("MultiInputPolicy", so.make_vec_env("Portfolio-v0", data=PRICES)).replay_buffer
    yield "replay, bytes a transition", "ours", ours.table.nbytes / ours.buffer_size
    env = so.make_vec_env("Portfolio-v0", data=PRICES, covariance="full", indicators="paper")
    theirs = DictReplayBuffer(1, env.observation_space, env.action_space)
    arrays = [*theirs.observations.values(), *theirs.next_observations.values(), theirs.actions, theirs.rewards]
    yield "replay, bytes a transition", "SB3, the paper's observation", sum(array.nbytes for array in arrays)


def portfolio():
    path = Path(find_spec("finrl").origin).parent / "meta/env_stock_trading/env_stocktrading_np.py"
    arrays = {"price_array": PRICES.to_numpy(), "tech_array": np.ones((len(PRICES), 8 * ASSETS))}
    config = arrays | {"turbulence_array": np.zeros(len(PRICES)), "if_train": True}
    work = "portfolio steps/s"
    yield work, "FinRL's NumPy env", single(runpy.run_path(path)["StockTradingEnv"](config))
    yield work, "ours, 64 envs", batched(so.make_vec_env("Portfolio-v0", 64, 0, data=PRICES))
    yield work, "ours, one env", single(gym.make("Portfolio-v0", data=PRICES).unwrapped)


def trading():
    with warnings.catch_warnings():  # Gym-Trading-Env turns all warnings into errors
        from gym_anytrading.envs import StocksEnv
        from gym_trading_env.environments import TradingEnv

    close, work = PRICES.iloc[:, 0], "trading steps/s"
    yield work, "gym-anytrading", single(StocksEnv(pd.DataFrame({"Close": close}), 10, (10, len(close))))
    table = pd.DataFrame({"close": close, "feature_change": close.pct_change().fillna(0)})
    yield work, "Gym-Trading-Env", single(TradingEnv(table, trading_fees=0.001, verbose=0))
    yield work, "ours, 256 envs", batched(so.make_vec_env("Trading-v0", 256, 0, data=close.to_frame()))
    yield work, "ours, one env", single(gym.make("Trading-v0", data=close.to_frame()).unwrapped)


def flappy():
    rng, work = np.random.default_rng(0), "Flappy Bird steps/s"

    def flap():
        return int(rng.random() < 0.06)

    yield work, "ours, 256 envs", batched(so.make_vec_env("FlappyBird-v0", 256, 0), flap)
    yield work, "ours, one env", single(gym.make("FlappyBird-v0").unwrapped, flap)
    with warnings.catch_warnings(action="ignore"):  # it registers the same id
        from flappy_bird_gymnasium import FlappyBirdEnv

    yield work, "flappy-bird-gymnasium", single(FlappyBirdEnv(use_lidar=False), flap)


def seconds(*words):
    def once():
        start = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("sb3-semioffline"), *words], capture_output=True, check=False)
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def commands():
    yield "seconds", "--help", seconds("--help")
    yield "seconds", "a mistyped flag", seconds("train", "--algoo", "sac")
    with TemporaryDirectory() as folder:
        PRICES.to_csv(prices := Path(folder, "prices.csv"))
        (holdings := Path(folder, "holdings.csv")).write_text("ticker,shares\nA000,100\ncash,100000\n")
        run = so.train("scmdp_sac", "Portfolio-v0", n_timesteps=200, folder=folder, env_kwargs={"data": prices})
        yield "seconds", "orders, 86 assets", seconds("orders", run.path, "--holdings", holdings, "--data", prices)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (portfolio, trading, flappy, replay, commands, learners)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for part in parser.parse_args().parts or parts:
        for work, who, figure in parts[part]():
            print(f"{work:44} {who:30} {figure:12,.{0 if figure > 20 else 2}f}", flush=True)
