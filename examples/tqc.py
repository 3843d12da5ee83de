"""sb3-contrib's TQC on the portfolio env: python examples/tqc.py [STEPS]"""

import sys

from sb3_contrib import TQC

from sb3_semioffline import KeepBest, backtest, make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
env = make_vec_env("Sp500Sample-v0", n_envs=16, reward_scale=100)
model = TQC("MultiInputPolicy", env, buffer_size=steps, batch_size=32, gamma=0.9, ent_coef="auto_0.01", seed=0)
model.learn(steps, callback=KeepBest(make_vec_env("Sp500Sample-v0", span="validation"), n_evaluations=5))
print(backtest(model, make_vec_env("Sp500Sample-v0", span="test"), classical=False).sentence)
