import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_semioffline import UserError, action_for, backtest, make_vec_env

VARIANTS = [
    ("Portfolio-v0", {}),
    ("Portfolio-v0", {"action": "shares", "covariance": "full", "fill": "same_close"}),
    ("Portfolio-v0", {"lot": 100, "max_weight": 0.2, "slippage": 0.001}),
    ("Trading-v0", {}),
    ("Trading-v0", {"action": "continuous", "indicators": False}),
]


@pytest.mark.parametrize(("env_id", "settings"), VARIANTS)
def test_the_checkers_pass(bars, env_id, settings):
    env = gym.make(env_id, data=bars, **settings).unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*unconventional shape")  # assets x features is neither image nor vector
        gymnasium_check(env)
        sb3_check(env)


@pytest.mark.parametrize(("env_id", "settings"), VARIANTS)
def test_batched_and_single_envs_agree(bars, env_id, settings):
    settings = settings | {"data": bars, "episode_length": 12}
    batch, singles = make_vec_env(env_id, 3, **settings), DummyVecEnv([lambda: gym.make(env_id, **settings)] * 3)
    for env in (batch, singles):
        env.seed(5)
        env.reset()
    batch.action_space.seed(0)
    for _ in range(30):
        actions = np.array([batch.action_space.sample() for _ in range(3)])
        ours, theirs = batch.step(actions), singles.step(actions)
        assert ours[1] == pytest.approx(theirs[1]) and list(ours[2]) == list(theirs[2])
        pairs = [(ours[0], theirs[0])]
        if ours[2].any():
            assert ours[3][1]["TimeLimit.truncated"]
            pairs.append((ours[3][1]["terminal_observation"], theirs[3][1]["terminal_observation"]))
        for first, second in pairs:
            for key in first if isinstance(first, dict) else [...]:
                np.testing.assert_allclose(first[key], second[key], atol=1e-6)


def flat_env(env_id="Portfolio-v0", **settings):
    close = pd.DataFrame({"A": 10.0, "B": 20.0, "C": 50.0}, pd.bdate_range("2020-01-01", periods=400))
    env = gym.make(env_id, data=close, commission=0, cash=10_000, **settings)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize("weights", [[1, 0, 0], [0.2, 0.3, 0.1], [0, 0, 0], [0.001, 0.5, 0.499]])
def test_every_allocation_is_reachable_and_can_be_held(weights):
    env = flat_env()
    assert env.step(np.zeros(5))[0]["account"] == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=1e-6)
    assert env.step(action_for(weights))[0]["account"] == pytest.approx([*weights, 1 - sum(weights)], abs=1e-6)
    shares = env.unwrapped.state.account.shares
    env.step(-np.ones(5))
    assert np.array_equal(env.unwrapped.state.account.shares, shares)


def test_share_actions_lots_and_the_cap():
    env = flat_env(action="shares")
    env.step(np.array([1, 0.254, -1]))
    assert env.unwrapped.state.account.shares == pytest.approx([100, 25, 0])
    env = flat_env(lot=100)
    env.step(np.zeros(5))
    assert env.unwrapped.state.account.shares == pytest.approx([300, 100, 100])
    assert flat_env(max_weight=0.4).step(action_for([0.9, 0.1, 0]))[0]["account"] == pytest.approx([0.4, 0.1, 0, 0.5])


@pytest.mark.parametrize(
    ("fill", "delay", "field"), [("next_open", 1, "open"), ("next_close", 1, "close"), ("same_close", 0, "close")]
)
def test_fill_timing(bars, fill, delay, field):
    table = bars[bars["ticker"] == "A000"].assign(adj_close=lambda rows: rows["close"]).set_index("date")
    env = gym.make("Portfolio-v0", data=table, span="test", fill=fill, objective="active")
    env.reset()
    day = env.unwrapped.days.start
    shares, price = 0.5e6 / table["close"].iloc[day], table[field].iloc[day + delay]
    gain = shares * (table["close"].iloc[day + 1] - 1.001 * price)
    assert env.step(action_for([0.5]))[1] == pytest.approx(gain / 1e6)


def test_episodes_stay_within_their_span(prices):
    for span in ("train", "validation"):
        env = gym.make("Portfolio-v0", data=prices, span=span, episode_length=10_000).unwrapped
        env.reset(seed=0)
        while not env.step(np.zeros(8))[3]:
            pass
        assert env.state.day == getattr(env.spans, span)[-1]
        with pytest.raises(gym.error.ResetNeeded):
            env.step(np.zeros(8))


@pytest.mark.parametrize("action", [np.full(5, np.nan), np.zeros(3), np.zeros((1, 5))])
def test_bad_actions_are_refused(action):
    with pytest.raises(UserError, match="actions must be finite"):
        flat_env().unwrapped.step(action)


@pytest.mark.parametrize(
    ("env_id", "assets", "bought", "rebalanced"),
    [
        ("Nasdaq-v0", 84, [1.7742, 0.4057, 1.4675, 0.3116], [1.6192, 0.3790, 1.4623, 0.3020]),
        ("Crypto-v0", 27, [-0.3742, -0.4861, -0.4347, 0.5380], [-0.3364, -0.4414, -0.3487, 0.5222]),
    ],
)
def test_reference_figures(markets, env_id, assets, bought, rebalanced):
    env = gym.make(env_id, span="test", commission=0, fill="same_close")
    metrics = backtest(lambda obs: np.zeros(assets), env, classical=False).metrics
    for name, expected in (("buy_and_hold", bought), ("equal_weight", rebalanced)):
        figures = [metrics[name][key] for key in ("total_return", "annual_return", "sharpe", "max_drawdown")]
        assert figures == pytest.approx(expected, abs=1e-3)


def test_trading_actions_spend_cash_and_sell_positions():
    env = flat_env("Trading-v0", action="continuous", indicators=False, tickers=["A"])
    assert env.step(np.array([0.4]))[0] == pytest.approx([0, 0, 0.4, 0.6])
    assert env.step(np.array([0.5]))[0] == pytest.approx([0, 0, 0.7, 0.3])
    assert env.step(np.array([-0.5]))[0] == pytest.approx([0, 0, 0.35, 0.65])
    grid = flat_env("Trading-v0", indicators=False)
    assert grid.action_space.n == 1 + 3 * 4
    assert grid.step(7)[0][4:] == pytest.approx([0, 0.5, 0, 0.5])


def test_trading_rewards_add_up_to_the_profit_less_the_risk(prices):
    rewards = {}
    for aversion in (0, 10):
        env = gym.make("Trading-v0", data=prices, tickers=["A000"], risk_aversion=aversion).unwrapped
        env.reset(seed=0)
        steps = [env.step(action) for action in np.random.default_rng(0).integers(5, size=60)]
        rewards[aversion] = np.array([step[1] for step in steps])
    assert rewards[0].sum() == pytest.approx(env.state.account.wealth / 1e6 - 1)
    assert rewards[10] == pytest.approx(rewards[0] - 5 * rewards[0] ** 2)
    price = prices["A000"].to_numpy()
    assert np.exp(steps[-1][0][:2]) == pytest.approx(
        [price[env.state.day] / price[env.state.day - 60], 1 + rewards[0].sum()]
    )


@pytest.mark.parametrize("settings", [{}, {"action": "continuous", "fill": "same_close", "risk_aversion": 3}])
def test_one_stock_in_plain_numbers_steps_as_a_batch_does(settings, bars):
    suspended = bars[bars["ticker"] == "A001"].assign(volume=lambda table: table["volume"] * (table.index % 7 > 0))
    env = gym.make("Trading-v0", data=suspended, **settings).unwrapped
    batch = make_vec_env("Trading-v0", seed=3, data=suspended, **settings)
    np.testing.assert_array_equal(env.reset(seed=3)[0], batch.reset()[0])
    env.action_space.seed(0)
    for _ in range(200):
        observation, reward, _, _, info = env.step(action := env.action_space.sample())
        observations, rewards, _, _ = batch.step(np.array([action]))
        np.testing.assert_allclose([*observation, reward], [*observations[0], rewards[0]], atol=1e-7)
    assert env.state.account.shares.shape == env.settlement.cost.shape == info["credit"].shape == (1,)
    assert env.state.account.wealth == pytest.approx(batch.state.account.wealth[0, 0], rel=1e-12)
