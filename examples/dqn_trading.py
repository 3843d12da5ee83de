"""DQN trades JPM; the report plots its profit and position: python examples/dqn_trading.py [STEPS]"""

import sys

from sb3_semioffline import backtest_runs, train

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
run = train("dqn", "Trading-v0", seed=0, n_timesteps=steps, env_kwargs={"risk_aversion": 2.0})
result = backtest_runs(run)
result.save(run.path / "backtest")
print(result.heading, result.sentence, f"Open {run.path / 'backtest' / 'report.html'}", sep="\n")
