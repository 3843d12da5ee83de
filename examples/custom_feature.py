"""Add a feature of one's own, and see a leaking one refused: python examples/custom_feature.py [STEPS]"""

import sys

from sb3_semioffline import UserError, audit_run, train


def below_high(prices):
    """How far each close lies under its high of the past year."""
    return prices.close / prices.close.rolling(252, min_periods=20).max() - 1


def centred_mean(prices):
    return prices.close.rolling(21, center=True).mean() / prices.close


steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
try:
    train("hindsight", "Sp500Sample-v0", env_kwargs={"features": [centred_mean]})
except UserError as refusal:
    print(refusal)

run = train("hindsight", "Sp500Sample-v0", seed=0, n_timesteps=steps, env_kwargs={"features": [below_high]})
for check in audit_run(run):
    print("pass" if check.passed else "FAIL", check.text)
