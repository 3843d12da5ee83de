"""Each learner finds a planted edge, holds back where there is none, and never sees the test span."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from sb3_semioffline import (
    SCMDPSAC,
    Hindsight,
    KaimingDQN,
    KeepBest,
    backtest,
    backtest_runs,
    make_vec_env,
    synthetic_prices,
    train,
)
from sb3_semioffline.common.threads import torch_threads

STEPS = {"scmdp_sac": 3200, "hindsight": 15_000}


def trained(algo, data, folder, steps=None, **hyperparams):
    settings = {"n_timesteps": steps or STEPS[algo], "env_kwargs": {"data": data}, "hyperparams": hyperparams}
    return train(algo, "Portfolio-v0", seed=0, folder=folder, **settings)


@pytest.mark.parametrize("algo", STEPS)
@pytest.mark.parametrize("edge", ["momentum", "reversion"])
def test_a_planted_edge_is_found_and_carries_to_another_universe(algo, edge, tmp_path):
    run = trained(algo, synthetic_prices(edge, assets=20, days=2000), tmp_path, **{"validation.n_evaluations": 3})
    assert backtest_runs(run, classical=False).verdict == "better"
    other = synthetic_prices(edge, assets=45, days=2000, seed=1).add_prefix("X")
    assert backtest_runs(run, data=other, classical=False).verdict == "better"


@pytest.mark.parametrize("algo", STEPS)
def test_without_an_edge_it_stays_near_equal_weight(algo, tmp_path):
    run = trained(algo, synthetic_prices("none", assets=20, days=2000), tmp_path, **{"validation.n_evaluations": 3})
    result = backtest_runs(run, classical=False)
    excess = result.agent.returns - result.tracks["benchmark"].returns
    assert excess.std() * 252**0.5 < 0.03 and result.verdict != "better"


@pytest.mark.parametrize(
    ("algo", "steps"), [("scmdp_sac", 300), ("hindsight", 5000), ("cql_sac", 20), ("imitation", 640)]
)
def test_later_prices_change_neither_the_model_nor_earlier_weights(algo, steps, prices, tmp_path):
    changed = prices.copy()
    changed.iloc[560:] *= np.random.default_rng(0).uniform(0.9, 1.1, (140, 6))
    validation = {"evidence": None, "n_evaluations": 2}
    runs = [trained(algo, table, tmp_path, steps, validation=validation) for table in (prices, changed)]
    assert np.array_equal(*(run.model().policy.parameters_to_vector() for run in runs))
    assert runs[0].result == runs[1].result
    first, second = (backtest_runs(run, start=prices.index[530], classical=False).targets for run in runs)
    assert first.iloc[:30].equals(second.iloc[:30]) and not first.iloc[30:].equals(second.iloc[30:])


def test_hindsight_learns_how_fast_to_trade():
    def pace(commission):
        data = synthetic_prices("reversion", assets=10, days=900, strength=0.3, horizon=4)
        env = make_vec_env("Portfolio-v0", data=data, commission=commission)
        model = Hindsight("MultiInputPolicy", env, 0.02, horizon=8, batch_size=32, seed=0).learn(8000)
        return model.predict(env.reset())[0][0, -1]

    assert pace(0.0) > 0.4 > 0 > pace(0.02)


def test_hindsight_holds_cash_in_a_falling_market(prices):
    falling = prices.mul(0.995 ** np.arange(len(prices)), axis=0)
    env = make_vec_env("Portfolio-v0", data=falling)
    model = Hindsight("MultiInputPolicy", env, 0.05, horizon=16, risk_aversion=0, seed=0).learn(8000)
    assert (
        backtest(model, gym.make("Portfolio-v0", data=falling, span="test"), classical=False).weights["cash"].mean()
        > 0.5
    )


def test_hindsight_trains_the_state_learners_and_reloads(prices, tmp_path):
    env = make_vec_env("Portfolio-v0", data=prices)
    model = Hindsight("MultiInputPolicy", env, horizon=4, policy_kwargs={"non_stationary": True, "stationary": True})
    before = {name: p.clone() for name, p in model.policy.named_parameters()}
    model.learn(200).save(tmp_path / "model")
    assert not any(th.equal(before[name], p) for name, p in model.policy.named_parameters())
    obs = env.reset()
    assert np.array_equal(Hindsight.load(tmp_path / "model").predict(obs)[0], model.predict(obs)[0])


def test_keep_best_and_trust_do_not_carry_over_to_the_next_training(prices):
    keep_best = KeepBest(make_vec_env("Portfolio-v0", data=prices, span="validation"), 1, evidence=100)
    env = make_vec_env("Portfolio-v0", data=prices)
    first, second = (Hindsight("MultiInputPolicy", env, seed=s).learn(n, keep_best) for s, n in ((0, 2000), (1, 1)))
    assert keep_best.best["step"] == 960 and not th.equal(
        first.policy.actor.selection.body[0].weight, second.policy.actor.selection.body[0].weight
    )
    assert not second.predict(env.reset())[0].any() and second.learn(1).predict(env.reset())[0].any()


def test_ppos_last_update_is_kept(prices):
    model = PPO("MultiInputPolicy", make_vec_env("Portfolio-v0", data=prices), n_steps=64, seed=0)
    keep_best = KeepBest(make_vec_env("Portfolio-v0", data=prices, span="validation"), 1, average=0)
    model.learn(64, keep_best)
    assert all(
        th.allclose(keep_best.averaged_weights[name], weights) for name, weights in keep_best.last_weights.items()
    )


@pytest.mark.parametrize(
    ("cls", "env"), [(Hindsight, "Portfolio-v0"), (SCMDPSAC, "Portfolio-v0"), (KaimingDQN, "Trading-v0")]
)
def test_learning_takes_its_own_threads_and_gives_torchs_back(cls, env, prices):
    seen = []

    class Count(BaseCallback):
        def _on_step(self):
            seen.append(th.get_num_threads())
            return False

    model = cls("MlpPolicy" if cls is KaimingDQN else "MultiInputPolicy", make_vec_env(env, data=prices))
    with torch_threads(3):
        model.learn(1, Count())
        model.n_threads = None
        model.learn(1, Count())
        assert seen == [1, 3] and th.get_num_threads() == 3
