"""An observation as one row per asset, so that networks depend on neither their number nor their order."""

from typing import NamedTuple

import torch as th

N_RISK, N_ACCOUNT = 3, 2
# The market's mean is estimated as if this many neutral assets were present too. A large universe is
# thus judged asset against asset, while a small one keeps what its assets have in common.
NEUTRAL_ASSETS = 4


class Inputs(NamedTuple):
    """
    Tensors of batch x assets x features.

    :param tech: The indicators, less the market's mean
    :param risk: The asset's row of the covariance in brief: volatility, beta and length
    :param spillover: The covariance times ``tech``: what related assets are doing
    :param account: The holding against an equal one, and the share of cash
    :param present: 1 unless the asset's indicators are all zero
    :param cov: The covariance's rows or factors, over the mean variance
    """

    tech: th.Tensor
    risk: th.Tensor
    spillover: th.Tensor
    account: th.Tensor
    present: th.Tensor
    cov: th.Tensor

    def take(self, assets: th.Tensor) -> "Inputs":
        return Inputs(*(rows.index_select(1, assets) for rows in self))


def asset_mean(values: th.Tensor, present: th.Tensor) -> th.Tensor:
    """The mean over the assets that are present, as an axis of length 1."""
    return (values * present).sum(-2, keepdim=True) / present.sum(-2, keepdim=True).clamp(min=1)


def make_inputs(obs: dict[str, th.Tensor], mask_ratio: float = 0.0) -> Inputs:
    """:param mask_ratio: The share of assets, drawn anew for each sample, whose indicators are zeroed"""
    indicators, account = obs["indicators"], obs["account"]
    present = indicators.abs().sum(-1, keepdim=True).sign()
    n = present.sum(1, keepdim=True).clamp(min=1)
    tech = th.addcmul(indicators, present, indicators.sum(1, keepdim=True) / (n + NEUTRAL_ASSETS), value=-1)
    if mask_ratio:
        tech = tech * (th.rand_like(present).argsort(1) >= round(mask_ratio * tech.shape[1]))

    columns = th.cat([tech, present], -1)
    if "factors" in obs:
        loadings, own = obs["factors"][..., :-1] * present, obs["factors"][..., -1:]
        common = loadings.square().sum(-1, keepdim=True)
        variance = common + own
        product = th.baddbmm(own * columns, loadings, loadings.mT @ columns)
        length = (loadings @ (loadings.mT @ loadings) * loadings).sum(-1, keepdim=True) + own * (common + variance)
        level = asset_mean(variance, present) + 1e-12
        cov = th.cat([loadings * level.rsqrt(), own / level], -1)
    else:
        cov = obs["covariance"] * present.mT
        variance = cov.diagonal(dim1=1, dim2=2)[..., None]
        product, length = cov @ columns, cov.square().sum(-1, keepdim=True)
        level = asset_mean(variance, present) + 1e-12
        cov = cov / level
    product = product / (n * level)
    risk = th.cat([(variance / level).sqrt() - 1, product[..., -1:], (length.abs() / n).sqrt() / level], -1)
    holding = th.cat([account[:, :-1, None] * n - 1, account[:, -1:, None].expand_as(present)], -1)
    return Inputs(tech, risk.clamp(-5, 5), product[..., :-1], holding.clamp(-20, 20), present, cov)
