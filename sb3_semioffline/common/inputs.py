"""An observation as one row per asset, so that networks depend on neither their number nor their order."""

from typing import NamedTuple

import torch as th

Observation = dict[str, th.Tensor]
N_RISK, N_ACCOUNT = 3, 2
# The market's mean is estimated as if this many neutral assets were present too. A large universe is
# thus judged asset against asset, while a single asset keeps half of what it shows.
NEUTRAL_ASSETS = 1


class Inputs(NamedTuple):
    """
    Tensors of batch x assets x features.

    :param tech: The indicators, less the market's mean
    :param risk: The asset's row of the covariance in brief: its volatility, and the others' mean and size
    :param spillover: The covariance times the other assets' ``tech``: what related assets are doing
    :param account: The holding against an equal one, and the share of cash
    :param present: 1 unless the asset's indicators are all zero
    :param level: The mean variance, which is the unit of ``risk`` and ``spillover``
    """

    tech: th.Tensor
    risk: th.Tensor
    spillover: th.Tensor
    account: th.Tensor
    present: th.Tensor
    level: th.Tensor


def asset_mean(values: th.Tensor, present: th.Tensor) -> th.Tensor:
    """The mean over the assets that are present, as an axis of length 1."""
    return (values * present).sum(-2, keepdim=True) / present.sum(-2, keepdim=True).clamp(min=1)


def presence(obs: Observation) -> th.Tensor:
    return obs["indicators"].abs().sum(-1, keepdim=True).sign()


def covariance(obs: Observation) -> th.Tensor:
    if "covariance" in obs:
        return obs["covariance"]
    loadings = obs["factors"][..., :-1]
    return th.baddbmm(obs["factors"][..., -1].diag_embed(), loadings, loadings.mT)


def sub_universe(obs: Observation, assets: th.Tensor) -> Observation:
    """The observation of a market of only these assets, each as far over or under equal weight as before."""
    part = {key: rows.index_select(1, assets) for key, rows in obs.items()}
    if "covariance" in part:
        part["covariance"] = part["covariance"].index_select(2, assets)
    scale = presence(obs).sum(1) / presence(part).sum(1).clamp(min=1)
    return part | {"account": th.cat([part["account"] * scale, obs["account"][:, -1:]], 1)}


def make_inputs(obs: Observation, shown: th.Tensor | None = None) -> Inputs:
    """:param shown: 0 for the assets whose indicators are masked"""
    indicators, account, present = obs["indicators"], obs["account"], presence(obs)
    n = present.sum(1, keepdim=True)
    tech = th.addcmul(indicators, present, indicators.sum(1, keepdim=True) / (n + NEUTRAL_ASSETS), value=-1)
    if shown is not None:
        tech = tech * shown

    columns = th.cat([tech, present], -1)
    if "covariance" in obs:
        cov = obs["covariance"] * present.mT
        variance = diagonal = cov.diagonal(dim1=1, dim2=2)[..., None]
        product, squares = cov @ columns, cov.square().sum(-1, keepdim=True)
    else:  # the same sums without the N x N matrix
        loadings = obs["factors"][..., :-1] * present
        diagonal = loadings.square().sum(-1, keepdim=True)
        variance = diagonal + obs["factors"][..., -1:]
        product = loadings @ (loadings.mT @ columns)
        squares = (loadings @ (loadings.mT @ loadings) * loadings).sum(-1, keepdim=True)
    # Leaving the asset itself out of each mean makes it the same in a universe of any size.
    level, others = asset_mean(variance, present) + 1e-12, (n - 1).clamp(min=1)
    product = th.addcmul(product, diagonal, columns, value=-1) / (others * level)
    size = (squares - diagonal.square()) / (others * level.square())
    risk = th.cat([(variance / level).sqrt() - 1, product[..., -1:], size], -1).clamp(-5, 5)
    holding = th.cat([account[:, :-1, None] * n - 1, account[:, -1:, None].expand_as(present)], -1)
    return Inputs(tech, risk, product[..., :-1], holding.clamp(max=20), present, level)
