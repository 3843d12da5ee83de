"""25,000, weekly, in whole shares, with a fee of 1 and at most 15 holdings: python examples/small_account.py [STEPS]"""

import sys

from sb3_semioffline import backtest_runs, orders_for, train

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None

mandate = {"cash": 25_000, "rebalance": "weekly", "lot": 1, "fixed_fee": 1, "max_positions": 15}
run = train("hindsight", "Sp500Sample-v0", seed=0, n_timesteps=steps, env_kwargs={"start": "2010-01-01", **mandate})
result = backtest_runs(run, baselines="buy_and_hold")
print(result)

years = len(result.equity) / 252
costs = result.trades["cost"].sum() / result.equity["agent"].mean() / years
print(f"{len(result.trades) / years:.0f} trades a year, which cost {costs:.2%} of the account")
print(orders_for(run, {"cash": 25_000}))
