"""
Our wealth beside cvxportfolio's, on the same long-short weights: python benchmarks/oracle.py

cvxportfolio is under the GPL, so it is never a dependency; `make benchmark` installs it for this script alone.
"""

import sys

import numpy as np
import pandas as pd

import sb3_semioffline as so

try:
    import cvxportfolio as cvx
except ImportError:
    sys.exit("skipped: this needs cvxportfolio")

CASH = 1e7
CASES = {
    "shorts and commission": {"borrow_rate": 0},
    "and interest": {"borrow_rate": 0, "cash_rate": 0.04},
    "and impact": {"borrow_rate": 0, "cash_rate": 0.04, "impact": 1.0},
    "and borrow fees": {"borrow_rate": 0.03, "cash_rate": 0.04, "impact": 1.0},
}


def our_wealth(prices, weights, settings):
    # The limits are wide enough to leave the weights alone. cvxportfolio has no spread on negative cash.
    limits = {"min_weight": -1, "net": [-3, 3], "max_gross": 5, "margin_spread": 0}
    spans = {"span": "test", "test_start": weights.index[0]}
    env = so.make_vec_env("Portfolio-v0", data=prices, cash=CASH, fill="same_close", **limits, **spans, **settings)
    return so.backtest(weights, env, baselines="none").equity["agent"]


def their_wealth(prices, weights, settings):
    """Its row t holds the return from t to the next row, for cash too."""
    close = prices.close
    years = close.index.to_series().diff().shift(-1).dt.days.fillna(1) / 365.25
    returns = close.pct_change().shift(-1).fillna(0).assign(cash=(1 + settings.get("cash_rate", 0)) ** years - 1)
    data = cvx.UserProvidedMarketData(
        returns=returns,
        volumes=(close * prices.volume).rolling(63, min_periods=1).mean(),
        cash_key="cash",
        min_history=pd.Timedelta(0),
    )
    costs = [
        cvx.TransactionCost(a=0.001, b=settings.get("impact"), sigma=close.pct_change().rolling(63).std()),
        cvx.HoldingCost(short_fees=100 * settings["borrow_rate"]),
    ]
    policy = cvx.FixedWeights(weights.assign(cash=1 - weights.sum(axis=1)))
    simulator = cvx.MarketSimulator(market_data=data, costs=costs, cash_key="cash")
    return simulator.backtest(policy, start_time=weights.index[0], initial_value=CASH).v


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    close = so.synthetic_prices("none", assets=10, days=900)
    prices = so.Prices(close, close, volume=rng.uniform(1e7, 1e8, close.shape) / close)
    drifting = pd.DataFrame(rng.normal(0.05, 1, close.shape), close.index, close.columns).ewm(span=40).mean()
    weights = drifting.iloc[400:].clip(-0.3, 0.25)

    for name, settings in CASES.items():
        ours = our_wealth(prices, weights, settings)
        theirs = their_wealth(prices, weights, settings)
        gap = (ours / theirs - 1).abs().max()
        print(f"{name:22} {len(ours)} days, final wealth {ours.iloc[-1]:,.0f}, largest relative gap {gap:.0e}")
