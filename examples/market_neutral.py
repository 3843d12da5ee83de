"""A market-neutral book on a changing universe, with market impact: python examples/market_neutral.py [STEPS]"""

import sys

import pandas as pd

from sb3_semioffline import backtest_runs, orders_for, synthetic_prices, train

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None

# These stand in for your prices and for an index's list of members. An empty end means that it still is one.
closes = synthetic_prices("momentum", assets=20)
prices = closes.stack().rename_axis(["date", "ticker"]).rename("close").reset_index()
prices["volume"] = 20e6 // prices["close"]
members = pd.DataFrame({"ticker": closes.columns, "start": "2000-01-01", "end": None})
members.loc[0, "end"] = "2010-06-30"
members.loc[1, "start"] = "2010-07-01"

mandate = {
    "benchmark": "cash",
    "min_weight": -0.1,
    "max_weight": 0.1,
    "net": [0, 0],
    "max_gross": 2,
    "members": members,
    "impact": 0.5,
    "cash_rate": 0.02,
}
run = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=steps, env_kwargs={"data": prices, **mandate})
print(backtest_runs(run, baselines="momentum"))
print(orders_for(run, {"A002": -300, "A003": 200, "cash": 1_000_000}))
