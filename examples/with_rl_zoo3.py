"""Train with the real rl_zoo3 (pip install rl_zoo3): python examples/with_rl_zoo3.py [STEPS]"""

import sys
from pathlib import Path

from rl_zoo3 import ALGOS
from rl_zoo3.train import train

from sb3_semioffline import SCMDPSAC  # the import registers the envs

ALGOS["scmdp_sac"] = SCMDPSAC
steps = sys.argv[1] if len(sys.argv) > 1 else "20000"
config = str(Path(__file__).with_suffix(".yml"))
for algo, env in (("scmdp_sac", "Sp500Sample-v0"), ("dqn", "Trading-v0"), ("ppo", "FlappyBird-v0")):
    sys.argv[1:] = ["--algo", algo, "--env", env, "--conf-file", config, "-n", steps, "-f", "logs/rl_zoo3"]
    sys.argv += ["--seed", "0", "--eval-freq", "-1"]  # its evaluation would use the training span
    train()
