"""Train SC-MDP as any SB3 algorithm, and backtest it: python examples/scmdp_from_python.py [STEPS]"""

import sys

from sb3_semioffline import SCMDPSAC, KeepBest, backtest, make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
env = make_vec_env("Sp500Sample-v0", n_envs=16, seed=0)
validation = KeepBest(make_vec_env("Sp500Sample-v0", span="validation"))
model = SCMDPSAC("MultiInputPolicy", env, batch_size=32, seed=0).learn(steps, callback=validation)

print(backtest(model, make_vec_env("Sp500Sample-v0", span="test"), classical=False))
