"""An observation as one row per asset, so that networks depend on neither their number nor their order."""

from typing import NamedTuple

import torch as th

Observation = dict[str, th.Tensor]

# The lengths of an asset's `risk` and `account`.
N_RISK = 3
N_ACCOUNT = 2
# The market's mean is estimated as if this many neutral assets were present too. A large universe is
# thus judged asset against asset, while a single asset keeps half of what it shows.
NEUTRAL_ASSETS = 1
# One wild asset, or an account that holds a single one, must not swamp a network's other inputs.
RISK_LIMIT = 5
HOLDING_LIMIT = 20
NO_HOLDING = -1  # an equal holding is 0
LEAST_VARIANCE = 1e-12  # keeps a market of constant prices from dividing by zero


class Inputs(NamedTuple):
    """
    What a network may read of a batch of observations. Each tensor is batch x assets x features.

    :param observation: The observations themselves, with no asset masked
    :param shown: 0 for an asset whose indicators are masked, and otherwise 1
    :param tech: The indicators after masking, by default less the market's mean
    :param risk: The asset's row of the covariance in brief: its volatility, and the mean and the mean square
        of its covariances with the others
    :param spillover: The covariance times the other assets' ``tech``: what related assets are doing
    :param account: How far the holding is over or under an equal one, and the share of cash
    :param present: 1 unless the asset's indicators are all zero, as they are while it is not listed
    :param mean_variance: One number a sample: the unit of ``risk`` and ``spillover``
    :param whole: ``MarketView.measure`` of these inputs, if that is known already
    """

    observation: Observation
    shown: th.Tensor
    tech: th.Tensor
    risk: th.Tensor
    spillover: th.Tensor
    account: th.Tensor
    present: th.Tensor
    mean_variance: th.Tensor
    whole: th.Tensor | None = None

    def samples(self, rows: slice) -> "Inputs":
        """A part of the batch."""
        observation = {key: part[rows] for key, part in self.observation.items()}
        return Inputs(observation, *(None if tensor is None else tensor[rows] for tensor in self[1:]))  # type: ignore[arg-type]

    def masked_observation(self) -> Observation:
        """The observations, with zeros for the indicators of masked assets."""
        return self.observation | {"indicators": self.observation["indicators"] * self.shown}


def asset_mean(values: th.Tensor, present: th.Tensor) -> th.Tensor:
    """The mean over the assets that are present, as an axis of length 1."""
    return (values * present).sum(-2, keepdim=True) / present.sum(-2, keepdim=True).clamp(min=1)


def presence(observation: Observation) -> th.Tensor:
    """Batch x assets x 1: whether any of the asset's indicators is not zero."""
    return observation["indicators"].abs().sum(-1, keepdim=True).sign()


def covariance(observation: Observation) -> th.Tensor:
    """Batch x assets x assets, whether the observation holds that matrix or its factors."""
    if "covariance" in observation:
        return observation["covariance"]
    loadings = observation["factors"][..., :-1]
    own_variance = observation["factors"][..., -1]
    return loadings @ loadings.mT + own_variance.diag_embed()


def sub_universe(observation: Observation, assets: th.Tensor) -> Observation:
    """The observation of a market of only these assets, each as far over or under equal weight as before."""
    part = {key: rows.index_select(1, assets) for key, rows in observation.items()}
    if "covariance" in part:
        part["covariance"] = part["covariance"].index_select(2, assets)
    # Among half as many assets, an equal weight is twice as large.
    scale = presence(observation).sum(1) / presence(part).sum(1).clamp(min=1)
    cash = observation["account"][:, -1:]
    part["account"] = th.cat([part["account"] * scale, cash], 1)
    return part


def draw_shown(batch_size: int, n_assets: int, mask_ratio: float, device: th.device) -> th.Tensor:
    """Batch x assets x 1: zeros for a random share ``mask_ratio`` of each sample's assets, and ones for the rest."""
    places = th.rand(batch_size, n_assets, 1, device=device).argsort(1)
    return (places >= int(mask_ratio * n_assets)).float()


def make_inputs(observation: Observation, shown: th.Tensor | None = None, centred: bool = True) -> Inputs:
    """
    Prepare a batch of observations for a network.

    :param shown: From ``draw_shown``; by default nothing is masked
    :param centred: Whether to subtract the market's mean from each asset's indicators
    """
    present = presence(observation)
    n_present = present.sum(1, keepdim=True)

    tech = observation["indicators"]
    if centred:
        market_mean = tech.sum(1, keepdim=True) / (n_present + NEUTRAL_ASSETS)
        tech = th.addcmul(tech, present, market_mean, value=-1)  # tech - present * market_mean, in one pass
    if shown is None:
        shown = th.ones_like(present)
    else:
        tech = tech * shown

    # The covariance times `present` is the sum of each of its rows, so one product serves both purposes.
    sums = _covariance_sums(observation, present, th.cat([tech, present], -1))
    mean_variance = asset_mean(sums.variance, present) + LEAST_VARIANCE
    n_others = (n_present - 1).clamp(min=1)
    mean_products = sums.products / (n_others * mean_variance)
    spillover = mean_products[..., :-1]
    mean_covariance = mean_products[..., -1:]
    mean_square = sums.squares / (n_others * mean_variance.square())
    excess_volatility = (sums.variance / mean_variance).sqrt() - 1
    risk = th.cat([excess_volatility, mean_covariance, mean_square], -1).clamp(-RISK_LIMIT, RISK_LIMIT)

    account = account_inputs(observation["account"], present)
    return Inputs(observation, shown, tech, risk, spillover, account, present, mean_variance)


def account_inputs(account: th.Tensor, present: th.Tensor) -> th.Tensor:
    """``Inputs.account``, from the observation's."""
    return holding_inputs(account[:, :-1, None], account[:, -1:, None], present.sum(1, keepdim=True))


def holding_inputs(weights: th.Tensor, cash: th.Tensor, n_present: th.Tensor) -> th.Tensor:
    """The same for any of the assets."""
    overweight = NO_HOLDING + weights * n_present
    return th.cat([overweight, cash.expand_as(weights)], -1).clamp(-HOLDING_LIMIT, HOLDING_LIMIT)


class _CovarianceSums(NamedTuple):
    """
    For each asset i, with C the covariance. The sums are over the other assets j that are present: leaving i
    out makes their means the same in a universe of any size.

    :param variance: C[i, i]
    :param products: The sum of C[i, j] * columns[j]
    :param squares: The sum of C[i, j] ** 2
    """

    variance: th.Tensor
    products: th.Tensor
    squares: th.Tensor


def _covariance_sums(observation: Observation, present: th.Tensor, columns: th.Tensor) -> _CovarianceSums:
    if "covariance" in observation:
        matrix = observation["covariance"] * present.mT
        diagonal = matrix.diagonal(dim1=1, dim2=2)[..., None]
        variance = diagonal
        products = matrix @ columns
        squares = matrix.square().sum(-1, keepdim=True)
    else:
        # The matrix is `loadings @ loadings.T`. Multiplying in this order never builds its N x N entries.
        loadings = observation["factors"][..., :-1] * present
        diagonal = loadings.square().sum(-1, keepdim=True)
        variance = diagonal + observation["factors"][..., -1:]
        products = loadings @ (loadings.mT @ columns)
        squares = (loadings @ (loadings.mT @ loadings) * loadings).sum(-1, keepdim=True)
    without_itself = th.addcmul(products, diagonal, columns, value=-1)  # products - diagonal * columns
    return _CovarianceSums(variance, without_itself, squares - diagonal.square())
