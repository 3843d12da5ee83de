"""
Learners beside their peers on the same planted markets: make benchmark, or python benchmarks/races.py [PART...]

Times are CPU seconds on one core, from prices in memory to a trained model, once the libraries are loaded. The markets
and their score come from planted.py, a scorer outside the repository.

capture   each learner's capture, and its time. rlportfolio and deepdow get a fixed time
sac       `scmdp_sac`'s default run, and SB3's and SBX's SAC for as long
days      account-days trained a second
"""

import argparse
import contextlib
import io
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from cells import on_one_core, scorer
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import sb3_semioffline as so

KINDS = ("trend", "reversal")
SEEDS = (0, 1, 2)
PATIENCE = 20  # seconds, for the peers that have no end of their own
WINDOW = 50  # days that the two deep peers look back
COMMISSION = 0.001
HORIZON = 20
N_UPDATES = 150  # for the account-days a second


class Race:
    def __init__(self, planted, kind, seed):
        self.planted = planted
        self.seed = seed
        self.market = planted.make_market(planted.KINDS[kind], seed)
        self.prices = self.market.prices
        self.n_training = self.prices.index.searchsorted(planted.TEST_START)
        self.env_kwargs = {"data": self.prices, "test_start": planted.TEST_START, "objective": "active"}

    def capture(self, agent, wrapper=None):
        """Every learner is traded through the same account."""
        env = gym.make("Portfolio-v0", span="test", **self.env_kwargs)
        weights = so.backtest(agent, wrapper(env) if wrapper else env, baselines="none").weights
        return self.planted.score(self.market, weights)["capture"]

    def ours(self, algo, n_timesteps=None):
        with TemporaryDirectory() as folder:
            started = time.process_time()
            settings = {"seed": self.seed, "n_timesteps": n_timesteps, "env_kwargs": self.env_kwargs}
            run = so.train(algo, "Portfolio-v0", folder=folder, **settings)
            return time.process_time() - started, self.capture(run.model())

    def lightgbm(self):
        """Smoothed returns forecast the next five days', and the weights tilt slowly by the forecast."""
        import lightgbm

        started = time.process_time()
        returns = self.prices.pct_change().fillna(0)
        relative = returns.sub(returns.mean(axis=1), axis=0)
        inputs = np.dstack([relative.ewm(span=span).mean() for span in (1, 5, 10, 21, 63, 126, 252)])
        later = relative.rolling(5).mean().shift(-6).to_numpy()
        days = slice(252, self.n_training - 6)
        trees = lightgbm.LGBMRegressor(n_estimators=100, num_leaves=8, min_child_samples=1000, learning_rate=0.05)
        trees.set_params(n_jobs=1, verbose=-1).fit(np.concatenate(inputs[days]), later[days].ravel())
        seconds = time.process_time() - started

        forecast = pd.DataFrame(trees.predict(np.concatenate(inputs)).reshape(returns.shape), *returns.axes)
        tilt = (1 + 2 * forecast.sub(forecast.mean(axis=1), axis=0).div(forecast.std(axis=1), axis=0)).clip(lower=0)
        return seconds, self.capture(tilt.div(tilt.sum(axis=1), axis=0).ewm(alpha=0.3).mean().dropna())

    def eiie(self, batch_size=200):
        """rlportfolio's policy gradient, with its replay filled."""
        from rlportfolio.algorithm import PolicyGradient
        from rlportfolio.environment import PortfolioOptimizationEnv

        table = self.prices.iloc[: self.n_training].stack().rename_axis(["date", "tic"]).rename("close").reset_index()
        settings = {"features": ["close"], "time_window": WINDOW, "state_normalization": "by_last_value"}
        quiet = {"print_metrics": False, "plot_graphs": False}
        with contextlib.redirect_stdout(io.StringIO()), TemporaryDirectory() as folder:
            env = PortfolioOptimizationEnv(table, 1e6, comission_fee_pct=COMMISSION, cwd=folder, **settings, **quiet)
            network = {"initial_features": 1, "time_window": WINDOW}
            learner = PolicyGradient(env, policy_kwargs=network, batch_size=batch_size, sample_bias=1e-3, lr=0.01)
            learner.train(1, progress_bar=None)
        return learner

    def rlportfolio(self):
        th.manual_seed(self.seed)
        started = time.process_time()
        learner = self.eiie()
        end = time.process_time() + PATIENCE  # filling its replay is not held against it
        while time.process_time() < end:
            learner._gradient_ascent()
        seconds = time.process_time() - started

        close = th.tensor(self.prices.to_numpy().T, dtype=th.float32)
        action = th.eye(len(close) + 1)[:1]
        rows = []
        with th.no_grad():
            for day in range(self.n_training, len(self.prices)):
                window = close[:, day + 1 - WINDOW : day + 1]
                action = learner.train_policy((window / window[:, -1:])[None, None], action)
                rows.append(action[0, 1:].numpy())
        return seconds, self.capture(pd.DataFrame(rows, self.prices.index[self.n_training :], self.prices.columns))

    def deepdow(self):
        from deepdow.losses import SharpeRatio
        from deepdow.nn import KeynesNet

        th.manual_seed(self.seed)
        started = time.process_time()
        returns = th.tensor(np.log(self.prices).diff().fillna(0).to_numpy(), dtype=th.float32)
        past = 50 * returns.unfold(0, WINDOW, 1).mT[:, None]  # the window that ends on day i + WINDOW - 1
        later = returns.unfold(0, 5, 1).mT[WINDOW + 1 :, None]
        network = KeynesNet(1, hidden_size=16, transform_type="Conv")
        optimizer = th.optim.Adam(network.parameters(), 0.01)
        while time.process_time() < started + PATIENCE:
            days = th.randint(self.n_training - WINDOW - 6, (64,))
            optimizer.zero_grad()
            SharpeRatio()(network(past[days]), later[days]).mean().backward()
            optimizer.step()
        seconds = time.process_time() - started
        with th.no_grad():
            weights = th.cat([network.eval()(days) for days in past[self.n_training - WINDOW + 1 :].split(256)])
        table = pd.DataFrame(weights.numpy(), self.prices.index[self.n_training :], self.prices.columns)
        return seconds, self.capture(table.ewm(alpha=0.3).mean())

    def stock_sac(self, cls, seconds):
        flat = gym.wrappers.FlattenObservation  # SBX cannot flatten a Dict of matrices itself
        make = partial(gym.make, "Portfolio-v0", reward_scale=100, **self.env_kwargs)
        env = make_vec_env(make, 32, self.seed, wrapper_class=flat)
        settings = {"batch_size": 32, "buffer_size": 20_000, "gradient_steps": 4, "learning_rate": 3e-3, "gamma": 0.9}
        model = cls("MlpPolicy", env, policy_kwargs={"net_arch": [16]}, seed=self.seed, **settings)
        model.learn(256)  # SBX compiles now
        model.learn(10**9, Budget(seconds), reset_num_timesteps=False)
        return seconds, self.capture(model, flat)


class Budget(BaseCallback):
    """Stops after some seconds of CPU time."""

    def __init__(self, seconds):
        super().__init__()
        self.end = time.process_time() + seconds

    def _on_step(self):
        return time.process_time() < self.end


def capture(race):
    yield "LightGBM", race.lightgbm()
    yield "hindsight", race.ours("hindsight")
    yield "hindsight -n 20000", race.ours("hindsight", 20_000)
    yield "boosted", race.ours("boosted")
    if race.seed == SEEDS[0]:
        yield "rlportfolio", race.rlportfolio()
        yield "deepdow", race.deepdow()


def sac(race):
    import sbx

    seconds, captured = race.ours("scmdp_sac")
    yield "scmdp_sac", (seconds, captured)
    if race.seed == SEEDS[0]:
        yield "SB3's SAC", race.stock_sac(SAC, seconds)
        yield "SBX's SAC", race.stock_sac(sbx.SAC, seconds)


def account_days(race):
    for batch_size in (200, 960):
        learner = race.eiie(batch_size)
        started = time.process_time()
        for _ in range(N_UPDATES):
            learner._gradient_ascent()
        theirs = N_UPDATES * batch_size / (time.process_time() - started)

        env = so.make_vec_env("Portfolio-v0", **race.env_kwargs)
        model = so.Hindsight("MultiInputPolicy", env, batch_size=batch_size // HORIZON, horizon=HORIZON)
        started = time.process_time()
        model.learn(N_UPDATES * batch_size)
        ours = model.num_timesteps / (time.process_time() - started)
        print(f"account-days/s at {batch_size} an update: rlportfolio {theirs:,.0f}, hindsight {ours:,.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=["days", "capture", "sac"])
    parser.add_argument("--planted", type=Path, default=Path("../shared/planted.py"))
    args = parser.parse_args()
    planted = scorer(args.planted)
    on_one_core()
    warm_up = Race(planted, KINDS[0], seed=100)
    warm_up.ours("boosted", 1)
    warm_up.lightgbm()
    for part in args.parts:
        if part == "days":
            account_days(warm_up)
            continue
        for kind in KINDS:
            for seed in SEEDS:
                for name, (seconds, captured) in {"capture": capture, "sac": sac}[part](Race(planted, kind, seed)):
                    print(f"{kind:9} seed {seed}  {name:20} {seconds:5.1f} s  capture {captured:.2f}", flush=True)
