"""From a CSV file of one's own to tomorrow's orders: python examples/csv_to_orders.py [STEPS]"""

import sys
from pathlib import Path

from sb3_semioffline import backtest_runs, orders_for, synthetic_prices, train

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
prices = Path("logs/examples/prices.csv")
prices.parent.mkdir(parents=True, exist_ok=True)
synthetic_prices("momentum", assets=10).to_csv(prices)  # stands in for your file

# Judge the method on a test span first...
judged = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=steps, env_kwargs={"data": prices})
print(backtest_runs(judged, classical=False).sentence)

# ...then train on all the days, for use.
live = train("hindsight", "Portfolio-v0", seed=0, n_timesteps=steps, env_kwargs={"data": prices, "test_start": "none"})
orders = orders_for(live, {"A000": 120, "A003": 40, "cash": 25_000})
print(orders)
