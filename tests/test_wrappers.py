"""The user's own wrappers, normalisers and recurrent policies are honoured, or refused by name."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import Fixed, follow_trend, held_out
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env as sb3_make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_semioffline import SCMDPSAC, KeepBest, UserError, backtest, make_vec_env, orders_for


def stepped_wealth(model, env):
    """The wealth at each close, by the loop that an SB3 user would write."""
    observations, state, start = env.reset(), None, np.ones(env.num_envs, bool)
    wealth = [1e6]
    while True:
        actions, state = model.predict(observations, state, start, deterministic=True)
        observations, _, start, infos = env.step(actions)
        wealth.append(wealth[-1] * (1 + infos[0]["credit"].sum()))
        if start[0]:
            return np.array(wealth)


def bold(cls, policy, env, **settings):
    """An untrained model whose actions depend strongly on what it sees."""
    model = cls(policy, env, seed=0, **settings)
    model.policy.action_net.weight.data *= 100
    return model


def negated(env):
    return gym.wrappers.TransformObservation(env, lambda obs: obs | {"indicators": -obs["indicators"]}, None)


class EveryFifthDay(gym.Wrapper):
    def step(self, action):
        for day in range(5):
            result = self.env.step(action if day == 0 else -np.ones_like(action))
            if result[3]:
                break
        return result


WRAPPED = {
    "observations": lambda data: DummyVecEnv([lambda: negated(held_out(data))]),
    "actions": lambda data: DummyVecEnv([lambda: gym.wrappers.TransformAction(held_out(data), np.negative, None)] * 2),
    "frames": lambda data: VecFrameStack(make_vec_env("Portfolio-v0", 3, data=data, span="test"), 3),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_backtest_acts_through_the_wrappers(prices, kind):
    env = WRAPPED[kind](prices)
    model = bold(A2C, "MultiInputPolicy", env)
    wealth = backtest(model, env, classical=False).equity["agent"]
    np.testing.assert_allclose(wealth, stepped_wealth(model, env), rtol=1e-7)  # the env still works afterwards
    if kind == "frames":
        with pytest.raises(UserError, match="wrappers of its training"):
            backtest(model, held_out(prices))
    else:
        assert not np.allclose(wealth, backtest(model, held_out(prices), classical=False).equity["agent"])


def test_a_function_sees_the_wrapped_observation_and_a_wrapper_can_skip_days(prices):
    result = backtest(follow_trend, negated(held_out(prices, test_start=prices.index[400])), classical=False)
    expected = backtest(
        lambda obs: follow_trend(obs | {"indicators": -obs["indicators"]}),
        held_out(prices, test_start=prices.index[400]),
        classical=False,
    )
    assert result.equity.equals(expected.equity) and np.allclose(result.windows, expected.windows)
    env = EveryFifthDay(held_out(prices))
    assert np.flatnonzero(backtest(Fixed(env), env, classical=False).agent.turnover).tolist() == list(range(0, 139, 5))
    with pytest.raises(UserError, match="TimeLimit ended the episode"):
        backtest(Fixed(env), held_out(prices, max_episode_steps=50))


def test_a_given_normaliser_is_used_and_left_as_it_was(prices, tmp_path):
    training = VecNormalize(make_vec_env("Portfolio-v0", data=prices))
    model = bold(A2C, "MultiInputPolicy", training).learn(50)
    training.save(tmp_path / "statistics")
    model.save(tmp_path / "model")
    given = VecNormalize.load(tmp_path / "statistics", make_vec_env("Portfolio-v0", data=prices, span="test"))
    wealth = backtest(A2C.load(tmp_path / "model"), given, classical=False).equity["agent"]
    assert given.training and given.obs_rms["account"].count == training.obs_rms["account"].count
    given.training = False
    np.testing.assert_allclose(wealth, stepped_wealth(model, given), rtol=1e-7)
    np.testing.assert_allclose(wealth, backtest(model, held_out(prices), classical=False).equity["agent"], rtol=1e-7)


def test_a_recurrent_policy_keeps_its_state_in_backtests_and_orders(prices):
    env = make_vec_env("Portfolio-v0", data=prices, span="test")
    model = bold(RecurrentPPO, "MultiInputLstmPolicy", make_vec_env("Portfolio-v0", data=prices))
    track = backtest(model, env, classical=False).agent
    np.testing.assert_allclose(track.wealth, stepped_wealth(model, env), rtol=1e-7)
    holdings = dict(zip(prices.columns, track.account.shares[90], strict=True)) | {"cash": track.account.cash[90]}
    orders = orders_for(model, holdings, as_of=track.dates[90])
    assert orders.table["shares"].to_numpy() == pytest.approx(track.orders[90], abs=1e-6)
    assert orders_for(model, {"cash": 500}, as_of=track.dates[90]).wealth == 500


@pytest.mark.parametrize("env_id", ["Portfolio-v0", "Trading-v0"])
@pytest.mark.parametrize("wrap_validation", [False, True])
def test_validation_normalises_as_training_does(prices, env_id, wrap_validation):
    settings = {"data": prices, "commission": 0, "validation_start": prices.index[440], "objective": "active"}
    if env_id == "Trading-v0":
        settings["action"] = "continuous"
    validation = make_vec_env(env_id, span="validation", **settings)
    keep_best = KeepBest(VecNormalize(validation) if wrap_validation else validation, 2, average=0)
    policy = "MlpPolicy" if env_id == "Trading-v0" else "MultiInputPolicy"
    model = bold(PPO, policy, VecNormalize(make_vec_env(env_id, **settings)), n_steps=64).learn(128, keep_best)

    result = backtest(model, validation, classical=False)  # with the kept weights and statistics
    gain = result.agent.total_return
    if env_id == "Portfolio-v0":
        gain = (result.agent.returns - result.tracks["benchmark"].returns).mean() * result.agent.days_a_year
    assert keep_best.best.get("excess", keep_best.best["score"]) == pytest.approx(gain, rel=1e-4)


class LovesCash(gym.Wrapper):
    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, float(observation["account"][-1]), *rest


def test_validation_scores_the_wrapped_reward(prices):
    def make(span):
        return sb3_make_vec_env("Portfolio-v0", env_kwargs={"data": prices, "span": span}, wrapper_class=LovesCash)

    model = SCMDPSAC("MultiInputPolicy", make("train"), learning_starts=1000, policy_kwargs={"whole_market": False})
    model.policy.actor.head.bias.data[2] = 1  # the reserve's mean
    keep_best = KeepBest(make("validation"), 1)
    model.learn(1, keep_best)
    result = backtest(model, make("validation"), classical=False)
    assert keep_best.best["trust"] > 0.99
    assert keep_best.best["score"] == pytest.approx(
        result.weights["cash"][1:].mean() * result.agent.days_a_year, rel=0.02
    )
    with pytest.warns(UserWarning, match="training env has LovesCash"):
        model.learn(1, KeepBest(make_vec_env("Portfolio-v0", data=prices, span="validation")))


def test_a_mixed_vec_env_is_refused(prices):
    mixed = DummyVecEnv([lambda: held_out(prices), lambda: held_out(prices, commission=0.01)])
    with pytest.raises(UserError, match="envs of this VecEnv differ"):
        backtest(follow_trend, mixed)


def test_a_batch_honours_or_refuses_what_is_set_on_it(prices):
    env = make_vec_env("Portfolio-v0", 4, seed=0, data=prices, episode_length=20)
    env.reset()
    env.set_attr("episode_length", 100_000)
    days = [info["day"] for _ in range(700) for info in env.step(np.zeros((4, 8)))[3]]
    assert max(days) == env.env.spans.train[-2]
    assert [state.day for state in env.get_attr("state")] == env.state.day.tolist()
    env.set_attr("episode_length", 3)
    env.reset()
    assert [env.step(np.zeros((4, 8)))[2].all() for _ in range(3)] == [False, False, True]
    for refused in (
        lambda: env.set_attr("commission", 0),
        lambda: env.set_attr("episode_length", 5, indices=0),
        lambda: env.env_method("reset"),
    ):
        with pytest.raises(UserError, match="a batch shares one env's settings"):
            refused()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ["Portfolio-v0", "Trading-v0"])
def test_market_envs_draw_frames(prices, env_id):
    single = sb3_make_vec_env(env_id, seed=0, env_kwargs={"data": prices})
    batch = make_vec_env(env_id, seed=0, data=prices, render_mode="rgb_array")
    frames = []
    for env in (single, batch):
        env.reset()
        first = env.render()
        for _ in range(30):
            env.step(np.full((1, *env.action_space.shape), 0.3 if env_id == "Portfolio-v0" else 4))
        frames.append(env.render())
        assert frames[-1].shape == (480, 720, 3) and not np.array_equal(first, frames[-1])
    assert np.array_equal(*frames)
