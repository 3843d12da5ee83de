"""Properties that hold under any mandate, over random prices, actions and mandates."""

import numpy as np
import pandas as pd
import pytest
import torch as th

from sb3_semioffline import UserError, make_vec_env
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.portfolio import PortfolioEnv
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.simulation.passive import benchmark
from sb3_semioffline.zoo.parsing import parse_pairs

TICKERS = list("ABCDEFGH")
DAYS = range(100, 145)
SEEDS = range(60)
CLOSE = 1e-6


def random_prices(rng):
    dates = pd.bdate_range("2020-01-01", periods=150)
    moves = rng.normal(0, 0.01, (150, 1)) + rng.normal(0, rng.uniform(0.005, 0.03, 8), (150, 8))
    close = pd.DataFrame(rng.uniform(5, 200, 8) * np.exp(moves.cumsum(0)), dates, TICKERS)
    volume = 0 * close + rng.uniform(1e3, 1e5, close.shape)
    return Prices(close, close, open=close * np.exp(rng.normal(0, 0.005, close.shape)), volume=volume)


def random_limits(rng):
    """Each choice leaves a portfolio that keeps them all."""
    kind = rng.choice(["long", "invested", "extended", "neutral", "levered"])
    settings = {
        "long": {"max_weight": {"A": 0.2, "default": 0.5}},
        "invested": {"net": 1, "min_weight": {"A": 0.05}, "max_weight": 0.4},
        "extended": {"net": [0.9, 1], "min_weight": -0.2, "max_weight": 0.5, "max_gross": 1.6},
        "neutral": {"net": 0, "min_weight": -0.3, "max_weight": 0.3, "max_gross": 1.2, "benchmark": "cash"},
        "levered": {"net": [0, 1.5], "max_gross": 1.5, "benchmark": {"A": 0.2, "D": 0.3, "G": 0.2}},
    }[kind]
    if rng.random() < 0.6:
        least = -0.1 if kind == "neutral" else 0.15
        settings["groups"] = {
            "one": {"tickers": list("ABC"), "max": 0.45},
            "two": {"tickers": ["D", "E"], "min": least},
        }
        if rng.random() < 0.5:
            settings["groups"]["across"] = {"tickers": list("CDF"), "min": least, "max": 0.5}
    if rng.random() < 0.4:
        settings["max_positions"] = 5
    if rng.random() < 0.4 and kind in ("long", "neutral", "levered"):
        settings["max_volatility"] = 0.12
    return settings


def random_terms(rng, smooth=False):
    options = {
        "rebalance": [1, 1, 3, "weekly"],
        "fill": ["next_open", "next_close", "same_close"],
        "impact": [0, 1.0],
        "cash_rate": [0, 0.05],
        "max_volume_share": [None, 0.05],
    }
    if not smooth:
        options |= {"lot": [0, 1], "fixed_fee": [0, 2], "min_trade": [0, 300]}
    return {"cash": 50_000} | {name: values[rng.integers(len(values))] for name, values in options.items()}


def random_case(seed, smooth=False):
    rng = np.random.default_rng(seed)
    prices = random_prices(rng)
    settings = random_limits(rng) | random_terms(rng, smooth)
    return rng, prices, settings, PortfolioEnv.make_simulator(prices, settings)


def random_track(rng, simulator):
    def strategy(state):
        return simulator.targets(state, rng.uniform(-1, 1, 10) * rng.choice([0.1, 1]))

    return Track.follow(simulator, strategy, DAYS)


def each_asset(setting, default):
    named = setting if isinstance(setting, dict) else {"default": setting}
    return np.array([named.get(ticker, named.get("default", default)) for ticker in TICKERS])


@pytest.mark.parametrize("seed", SEEDS)
def test_targets_keep_every_limit(seed):
    rng, _, settings, simulator = random_case(seed)
    days = np.array(DAYS)
    is_due = simulator.schedule.is_due(days, days[0])
    targets = pd.DataFrame(random_track(rng, simulator).targets[is_due], columns=TICKERS)

    assert (targets >= each_asset(settings.get("min_weight", 0), 0) - CLOSE).all(axis=None)
    assert (targets <= each_asset(settings.get("max_weight", 1), 1) + CLOSE).all(axis=None)
    least_net, most_net = np.broadcast_to(settings.get("net", [0, 1]), 2)
    assert targets.sum(axis=1).between(least_net - CLOSE, most_net + CLOSE).all()
    assert targets.abs().sum(axis=1).max() <= settings.get("max_gross", 1) + CLOSE
    assert (targets != 0).sum(axis=1).max() <= settings.get("max_positions", 8)
    for group in settings.get("groups", {}).values():
        sums = targets[group["tickers"]].sum(axis=1)
        assert sums.between(group.get("min", -9) - CLOSE, group.get("max", 9) + CLOSE).all()
    for day, weights in zip(days[is_due], targets.to_numpy(), strict=True):
        factors = simulator.market.factors[simulator.market.month[day]].astype(float)
        covariance = factors[:, :-1] @ factors[:, :-1].T + np.diag(factors[:, -1])
        assert (weights @ covariance @ weights) ** 0.5 <= settings.get("max_volatility", 9) + CLOSE
    assert targets.diff().abs().max(axis=None) > 0.01  # the limits leave the actions something to do


@pytest.mark.parametrize("seed", SEEDS)
def test_wealth_reconciles_with_fills_fees_and_interest(seed):
    rng, prices, settings, simulator = random_case(seed)
    track = random_track(rng, simulator)
    returns = prices.close.pct_change()
    cash = settings["cash"]
    shares = np.zeros(8)
    for step, day in enumerate(DAYS[:-1]):
        fill_day = day if settings["fill"] == "same_close" else day + 1
        price = (prices.open if settings["fill"] == "next_open" else prices.close).iloc[fill_day].to_numpy()
        traded = track.traded[step]
        value = abs(traded) * price
        quarter = slice(day - 62, day + 1)
        usual_value = (prices.close * prices.volume).iloc[quarter].mean().to_numpy()
        impact = settings["impact"] * returns.iloc[quarter].std().to_numpy() * (value / usual_value) ** 0.5
        costs = np.minimum(value * (0.001 + impact) + settings["fixed_fee"] * (value > 0), value)
        cash -= traded @ price + costs.sum()
        shares = shares + traded

        years = (prices.dates[day + 1] - prices.dates[day]).days / 365.25
        cash += cash * ((1 + settings["cash_rate"]) ** years - 1) + min(cash, 0) * (1.01**years - 1)
        cash += np.minimum(shares, 0) @ price * (1.005**years - 1)
        assert cash + shares @ prices.close.iloc[day + 1] == pytest.approx(track.wealth[step + 1], rel=1e-9)

        assert (abs(traded) <= (settings["max_volume_share"] or np.inf) * prices.volume.iloc[fill_day] + CLOSE).all()
        if not simulator.mandate.on_margin:
            assert cash > -CLOSE and shares.min() > -CLOSE
    if settings["lot"]:
        np.testing.assert_allclose(track.account.shares, track.account.shares.round(), atol=CLOSE)
    order_values = abs(track.orders) * prices.close.iloc[DAYS[:-1]].to_numpy()
    closes_position = np.isclose(track.orders, -track.account.shares[:-1])
    assert ((order_values >= settings["min_trade"] - CLOSE) | (order_values == 0) | closes_position).all()
    assert track.traded.any()


@pytest.mark.parametrize("seed", SEEDS[:25])
def test_a_batch_in_numpy_and_in_torch_agrees_with_single_accounts(seed):
    rng, _, _, simulator = random_case(seed, smooth=True)
    first_days = np.array([100, 103, 111])
    actions = rng.uniform(-1, 1, (4, 3, 10))

    def wealth_after(simulator, days, actions):
        state = simulator.start(days)
        for action in actions:
            state, _ = simulator.step(state, action)
        return np.ravel(state.account.wealth)

    singly = [wealth_after(simulator, int(day), actions[:, row])[0] for row, day in enumerate(first_days)]
    np.testing.assert_allclose(wealth_after(simulator, first_days, actions), singly, rtol=1e-9)
    in_torch = wealth_after(simulator.differentiable("cpu"), th.tensor(first_days), th.tensor(actions))
    np.testing.assert_allclose(in_torch, singly, rtol=1e-9)


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_gradients_pass_gradcheck(seed):
    rng, _, _, simulator = random_case(seed)
    simulator = simulator.differentiable("cpu")

    def final_wealth(actions):
        state = simulator.start(th.tensor([100]))
        for action in actions:
            state = simulator.act_for_a_bar(state, action[None])
        return state.account.wealth / simulator.mandate.cash

    drawn = rng.uniform(-0.5, 0.5, (4, 10))
    drawn[:, -2] = abs(drawn[:, -2])  # a reserve below 0 does nothing, and has a gradient on purpose
    actions = th.tensor(drawn, requires_grad=True)
    assert th.autograd.gradcheck(final_wealth, actions, atol=1e-7, fast_mode=True)
    assert th.autograd.grad(final_wealth(actions), actions)[0].abs().max() > 1e-6


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_the_zero_action_is_the_benchmark(seed):
    _, prices, settings, simulator = random_case(seed)
    env = make_vec_env("Portfolio-v0", data=prices, span="test", test_start=prices.dates[125], **settings)
    env.reset()
    track = Track.follow(simulator, benchmark(simulator), range(125, 150))
    for _ in range(3):
        env.step(np.zeros((1, 10)))
        assert env.state.account.wealth[0, 0] == pytest.approx(track.wealth[env.state.day[0] - 125], rel=1e-12)

    named = settings.get("benchmark")
    if named is not None and "max_volatility" not in settings:
        np.testing.assert_allclose(track.targets[0], each_asset(0 if named == "cash" else named, 0), atol=1e-12)


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_weights_that_keep_the_limits_are_left_alone(seed):
    rng, _, _, simulator = random_case(seed)
    state = simulator.start(100)
    within = simulator.limit(state, rng.normal(0.1, 0.4, 8))
    np.testing.assert_allclose(simulator.limit(state, within), within, atol=CLOSE)


def test_what_a_group_cannot_take_stays_invested():
    settings = {"groups": {"most": {"tickers": list("ABCDEF"), "max": 0.3}}}
    simulator = PortfolioEnv.make_simulator(random_prices(np.random.default_rng(0)), settings)
    np.testing.assert_allclose(simulator.limit(simulator.start(100), np.full(8, 1 / 8)), [0.05] * 6 + [0.35] * 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_weight": 0.2}, "cannot all hold.* net"),
        ({"net": 1, "max_weight": 0.1}, "cannot all hold.* net"),
        ({"net": 1, "max_weight": 0.2, "max_positions": 3}, "cannot all hold.* net"),
        ({"max_weight": 0.1, "groups": {"g": {"tickers": "A,B", "min": 0.3}}}, "cannot all hold.* the group g"),
        ({"net": 1, "max_volatility": 0.01}, "cannot all hold.* max_volatility"),
        ({"net": 1, "max_gross": 0.5}, "cannot all hold.* max_gross"),
        ({"min_weight": {"A": 0.3}, "max_weight": 0.2}, "min_weight is above max_weight for A"),
        ({"benchmark": "A", "max_weight": 0.2}, "the benchmark, A, breaks max_weight"),
        ({"benchmark": {"A": 60, "B": 40}}, "benchmark must be a number of at most 10"),
        ({"benchmark": {"A": 0.6, "cash": 0.1}}, "must sum to 1"),
        ({"benchmark": {"A": None}}, "benchmark must be a number, not None"),
        ({"benchmark": "SPY"}, "benchmark names SPY"),
        ({"benchmark": "index"}, "needs an index"),
        ({"groups": {"g": {"tickers": ["Z"], "max": 0.3}}}, "the group g names Z"),
        ({"groups": {"g": {"tickers": ["A"]}}}, "needs a min or a max"),
        ({"groups": {"g": {"tickers": ["A"], "most": 1}}}, "most"),
        ({"net": [0, 2]}, "max_gross of 1 forbids"),
        ({"max_gross": 2}, "needs shorts or leverage"),
        ({"net": [0, 0], "min_weight": -0.1}, "set benchmark:cash"),
        ({"net": [1, 2, 3]}, "net must be a number, or a range"),
        ({"rebalance": "yearly"}, "unknown rebalance 'yearly'"),
        ({"rebalance": 0}, "rebalance must be a number of at least 1"),
        ({"objective": "sortino"}, "unknown objective 'sortino'"),
        ({"objective": lambda returns: returns}, "one number with a gradient"),
        ({"cash_rate": "4%"}, "a number such as 0.04"),
        ({"cash_rate": 4}, "cash_rate must be a number of at most 1"),
    ],
)
def test_a_mandate_that_cannot_be_kept_is_refused_by_name(settings, message):
    with pytest.raises(UserError, match=message):
        PortfolioEnv.make_simulator(random_prices(np.random.default_rng(0)), settings)


def test_a_mapping_can_be_typed_without_spaces():
    typed = parse_pairs(["benchmark:{SPY:0.6,BRK.B:.4}", "groups:{tech:{tickers:[A,B],min:-0.1}}"])
    assert typed == {"benchmark": {"SPY": 0.6, "BRK.B": 0.4}, "groups": {"tech": {"tickers": ["A", "B"], "min": -0.1}}}
