"""Funds against 60/40, monthly, with group limits and interest: python examples/funds_60_40.py [STEPS]"""

import sys

from sb3_semioffline import backtest_runs, orders_for, synthetic_prices, train

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None

# These stand in for your funds. The bonds are synthetic prices that move a quarter as much.
stocks = synthetic_prices("momentum", assets=4).set_axis(["US", "EUROPE", "JAPAN", "EMERGING"], axis=1)
bonds = synthetic_prices("momentum", assets=2, seed=1).set_axis(["BONDS", "CREDIT"], axis=1) ** 0.25

mandate = {
    "benchmark": {"US": 0.6, "BONDS": 0.4},
    "rebalance": "monthly",
    "groups": {
        "stocks": {"tickers": list(stocks), "min": 0.4, "max": 0.7},
        "bonds": {"tickers": list(bonds), "min": 0.2},
    },
    "max_weight": {"EMERGING": 0.1},
    "cash_rate": 0.02,  # or a file of date,rate
}
run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=steps, env_kwargs={"data": stocks.join(bonds), **mandate})
print(backtest_runs(run, baselines=["equal_weight", "inverse_volatility"]))
print(orders_for(run, {"cash": 100_000}))
