"""
This package beside its peers, in one run: make benchmark

Each figure is the best of three one-second spells of CPU time on one core, after a warm-up.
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
from cells import on_one_core
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

import sb3_semioffline as so
from sb3_semioffline.common.agents import make_agent
from sb3_semioffline.evaluation.track import Track

ASSETS = 86
PRICES = so.synthetic_prices("none", assets=ASSETS, seed=7)


def rate(work, seconds=1.0):
    """Units a second, where a call of `work` returns the units that it did."""
    work()
    best = 0.0
    for _ in range(3):
        start, done = time.process_time(), 0
        while (elapsed := time.process_time() - start) < seconds:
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
    steps = 200 * model.n_envs

    def work():
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        return 200 * model.gradient_steps

    model.learn(112)
    return rate(work)


def learners():
    """All have one hidden layer of 16, batches of 32, and four updates for each step of 16 envs."""
    import sbx

    work = "SAC updates/s"
    yield (
        work,
        "ours",
        updates(so.SCMDPSAC("MultiInputPolicy", so.make_vec_env("Portfolio-v0", 16, data=PRICES), gradient_steps=4)),
    )
    for name, cls in (("SB3", SAC), ("SBX", sbx.SAC)):
        flat = {"env_kwargs": {"data": PRICES}, "wrapper_class": gym.wrappers.FlattenObservation}  # SBX needs that
        env = make_vec_env(partial(gym.make, "Portfolio-v0"), 16, **flat)
        settings = {"batch_size": 32, "buffer_size": 5000, "gradient_steps": 4, "policy_kwargs": {"net_arch": [16]}}
        yield work, name, updates(cls("MlpPolicy", env, **settings))


def weights():
    """New target weights every day, from a table to the wealth curve. The env is made beforehand."""
    import vectorbt

    for assets, years in ((86, 3), (500, 10)):
        close = so.synthetic_prices("none", assets=assets, days=252 * (years + 2), seed=3)
        table = pd.DataFrame(np.random.default_rng(0).dirichlet([5] * assets, len(close)), *close.axes).iloc[504:]
        env = gym.make("Portfolio-v0", data=close, span="test", test_start=table.index[0], fill="same_close")
        terms = {
            "size_type": "targetpercent",
            "group_by": True,
            "cash_sharing": True,
            "call_seq": "auto",
            "fees": 0.001,
        }
        theirs = partial(vectorbt.Portfolio.from_orders, close.iloc[504:], table, **terms)
        work = f"backtest days/s, {assets} assets x {years} years"
        yield work, "ours", rate(lambda table=table, env=env: len(so.backtest(table, env).wealth))
        yield work, "vectorbt", rate(lambda theirs=theirs: len(theirs().value()))


def decisions():
    """Long only with a cap of 2% an asset, a cap on volatility, and 10 bp a trade. Both simulate their trades too."""
    import cvxportfolio as cvx

    close = so.synthetic_prices("momentum", assets=500, days=900, seed=3)
    days = close.index[-250:]
    work = "decisions/s under limits, 500 assets"
    mandate = {"data": close, "test_start": days[0], "max_weight": 0.02, "max_volatility": 0.2}
    env = so.make_vec_env("Portfolio-v0", span="test", **mandate)
    for cls in (so.Hindsight, so.SCMDPSAC):
        model = cls("MultiInputPolicy", so.make_vec_env("Portfolio-v0", **mandate), seed=0).learn(200)

        def follow(model=model):
            return len(Track.follow(env.simulator, make_agent(model, env, env.env.days[-1]), env.env.days).days)

        yield work, f"ours, {cls.__name__}", rate(follow)

    # It is handed its forecasts and our own factors, so that only its decisions are timed.
    returns = close.pct_change().shift(-1).fillna(0).assign(cash=0.0)
    factors = env.simulator.market.factors[-1].astype(float) / [*[252**0.5] * 8, 252]
    risk = cvx.FactorModelCovariance(
        F=pd.DataFrame(factors[:, :-1].T, columns=close.columns), d=pd.Series(factors[:, -1], close.columns)
    )
    cost = partial(cvx.TransactionCost, a=0.001, b=None)
    forecast = cvx.ReturnsForecast(0.1 * close.pct_change().ewm(span=20).mean().fillna(0))
    limits = [cvx.LongOnly(applies_to_cash=True), cvx.MaxWeights(0.02), risk <= 0.2**2 / 252]
    data = cvx.UserProvidedMarketData(returns=returns, cash_key="cash", min_history=pd.Timedelta(0))
    simulator = cvx.MarketSimulator(market_data=data, costs=[cost()], cash_key="cash")
    policy = cvx.SinglePeriodOptimization(forecast - cost(), limits, include_cash_return=False)
    started = time.process_time()
    simulator.backtest(policy, start_time=days[0])
    yield work, "cvxportfolio", len(days) / (time.process_time() - started)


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
    parts = {
        part.__name__: part for part in (portfolio, trading, flappy, replay, weights, decisions, learners, commands)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    on_one_core()
    for part in parser.parse_args().parts or parts:
        for work, who, figure in parts[part]():
            print(f"{work:44} {who:30} {figure:12,.{0 if figure > 20 else 2}f}", flush=True)
