"""
Whether a policy's timing of the market is to be trusted.

A validation span holds only a few bull and bear spells, so timing is judged on the training days too. That is fair to
a part with so few weights, if it is asked for more evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_semioffline.common.market_view import MarketActor
from sb3_semioffline.common.trust import set_trust, timing_trust_of, trust_of
from sb3_semioffline.common.validation import PooledValidation, earned_trust, t_statistic

EVIDENCE = 2.0  # the t-statistic up to which the policy stays invested
HARM = -1.0  # the t-statistic below which timing is dropped for what it takes from selection
# A learner finds when to step aside long before it dares to go all the way: a small reserve holds next to no cash,
# and SAC's entropy bonus keeps it small. So its timing is also tried this many times as strong.
MAGNIFICATIONS = (1, 3, 9, 27, 81)


class Timing(NamedTuple):
    """The t-statistic of timing's gain by the objective, the trust that it earns, and its magnification."""

    t: float
    trust: float
    strength: float = 1.0


@th.no_grad()
def judge_timing(
    timed: BasePolicy, without: BasePolicy, envs: Sequence[VecEnv], normaliser: VecNormalize | None
) -> Timing:
    """
    Give ``timed`` the strength and the trust that its timing has earned.

    :param without: The policy that it is measured against; its trust in selection is changed
    :param envs: The validation envs
    """
    assert isinstance(timed.actor, MarketActor)
    if not timed.actor.timing.weight.any():
        return Timing(t=0.0, trust=0.0)
    # Both are judged without selection, or the faster pace of timing could be credited with selection's gains.
    selection_trust = trust_of(timed) or 0.0
    set_trust(without, 0.0, timing_trust_of(without))
    all_days = PooledValidation(envs, without, with_training_days=True)

    def gains_at(magnification: float) -> np.ndarray:
        set_trust(timed, 0.0, timing_trust=magnification)
        return all_days.excess(timed, normaliser).daily

    best = MAGNIFICATIONS[0]
    best_gains = gains_at(best)
    for magnification in MAGNIFICATIONS[1:]:
        if best_gains.mean() <= 0 or (gains := gains_at(magnification)).mean() <= best_gains.mean():
            break
        best = magnification
        best_gains = gains

    t = t_statistic(best_gains)
    trust = earned_trust(t, EVIDENCE)
    timed.actor.timing.weight *= best
    set_trust(timed, selection_trust, trust)
    if trust and selection_trust:  # in cash it also forgoes what selection earns, which can be far more
        set_trust(without, selection_trust, timing_trust_of(without))
        if t_statistic(PooledValidation(envs, without).excess(timed, normaliser).daily) < HARM:
            trust = 0.0
            set_trust(timed, selection_trust, trust)
    return Timing(t, trust, best)
