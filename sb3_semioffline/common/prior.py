"""
The prior: the long-only portfolio of least variance, which a policy holds until it has learned something better.

It takes all assets to earn the same, so it needs no forecast of returns and has no fitted weights. The covariance
is reduced to one factor, the market, which leaves each asset two well-measured numbers.
"""

from typing import NamedTuple

import torch as th

from sb3_semioffline.common.inputs import Inputs, asset_mean

# Variances are in units of the assets' mean variance.
LEAST_MARKET_VARIANCE = 0.01  # among unrelated assets there is no market to have a beta to
SHRINKAGE = 0.1  # added to each asset's own variance, which spreads the portfolio over more of them
# An asset that is calmer than this share of the usual volatility is taken to earn less, in proportion. Otherwise
# bills, a pegged coin or a price that never moves would be the whole portfolio.
CALM = 0.5
# An asset's variance over the year can be this share of its recent one by chance. Below, the year lacks days.
FULL_HISTORY = 0.7
NEWTON_STEPS = 6
# Every asset keeps this share of an equal weight, so that a learner can still raise it.
LEAST_WEIGHT = 0.01
HIGHEST_SCORE = 0.99
TINY = 1e-12


class MarketRisk(NamedTuple):
    """
    Each asset's risk in two parts. The tensors are batch x assets x 1.

    :param exposure: Its volatility that comes from the market: its beta times ``market_volatility``
    """

    variance: th.Tensor
    exposure: th.Tensor
    market_volatility: th.Tensor

    @classmethod
    def of(cls, inputs: Inputs) -> "MarketRisk":
        excess_volatility, mean_covariance, _ = inputs.risk.split(1, -1)
        market_variance = asset_mean(mean_covariance, inputs.present).clamp(min=0) + LEAST_MARKET_VARIANCE
        market_volatility = market_variance.sqrt()
        return cls((1 + excess_volatility).square(), mean_covariance / market_volatility, market_volatility)

    @property
    def beta(self) -> th.Tensor:
        return self.exposure / self.market_volatility

    @property
    def residual_variance(self) -> th.Tensor:
        return (self.variance - self.exposure.square()).clamp(min=0)

    def with_missing_days(self, recent_variance: th.Tensor, present: th.Tensor) -> "MarketRisk":
        """
        The covariance counts the days before a listing as days without a move, so a new asset would look safe.
        Those days are given the asset's recent variance, and a beta of 1.

        :param recent_variance: Measured on the asset's own days, in any unit
        """
        recent_variance = recent_variance / (asset_mean(recent_variance, present) + TINY)
        variance = th.maximum(self.variance, FULL_HISTORY * recent_variance)
        missing = 1 - self.variance / (variance + TINY)
        return MarketRisk(variance, self.exposure + missing * self.market_volatility, self.market_volatility)


def least_variance_weights(risk: MarketRisk, present: th.Tensor) -> th.Tensor:
    """
    Weights that sum to 1. With y the portfolio's own exposure to the market, they are in proportion to
    ``max(earnings - y * exposure, 0) / own_variance``.
    """
    volatility = risk.variance.sqrt()
    earnings = (volatility / (CALM * asset_mean(volatility, present) + TINY)).clamp(max=1)
    precision = present / (risk.residual_variance + SHRINKAGE)

    # Newton's method: y follows from the assets that are held, and which are held follows from y.
    unscaled = precision
    for _ in range(NEWTON_STEPS):
        held_exposure = (unscaled > 0) * precision * risk.exposure
        y = (held_exposure * earnings).sum(1, keepdim=True) / (1 + (held_exposure * risk.exposure).sum(1, keepdim=True))
        unscaled = (earnings - y * risk.exposure).clamp(min=0) * precision
    return unscaled / (unscaled.sum(1, keepdim=True) + TINY)


def prior_scores(risk: MarketRisk, present: th.Tensor) -> th.Tensor:
    """The scores, before tanh, of the action that holds the prior."""
    weights = least_variance_weights(risk, present) + LEAST_WEIGHT / present.sum(1, keepdim=True).clamp(min=1)
    # The env spreads money in proportion to (1 + score) ** 4. A holding of the usual size gets a score of 0.
    usual = (weights.square() * present).sum(1, keepdim=True) / ((weights * present).sum(1, keepdim=True) + TINY)
    scores = ((weights / (usual + TINY)).sqrt().sqrt() - 1).clamp(max=HIGHEST_SCORE)
    return present * scores.atanh()
