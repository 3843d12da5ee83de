"""What an agent sees, does and earns in a portfolio of many assets."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import TINY, Array, entry, positive, total
from sb3_semioffline.market.covariance import N_FACTORS
from sb3_semioffline.market.market import INDICATOR_LIMIT, Covariance
from sb3_semioffline.settings import Count
from sb3_semioffline.simulation.account import Account, affordable
from sb3_semioffline.simulation.lots import round_down
from sb3_semioffline.simulation.simulator import Simulator, SimulatorSettings, State, side_by_side

if TYPE_CHECKING:
    import torch as th

# A `weights` action is a score for each asset, then these two entries.
RESERVE = -2
PACE = -1
N_SHARED = 2
# Keeps the division finite, and its gradient too, when every score is -1.
NO_PREFERENCE = 1e-18
COVARIANCE_LIMIT = 1e30  # finite, as gymnasium asks, and no bound in practice
SUM_TOLERANCE = 1e-6  # weights in float32 can add up to a little over 1


class PortfolioSettings(SimulatorSettings):
    """
    :param action: ``weights``, or the paper's ``shares``
    :param max_shares: The most shares of one asset that a ``shares`` action trades
    :param covariance: Observe it as ``factors``, or in ``full``
    """

    action: Literal["weights", "shares"] = "weights"
    max_shares: Count = 100
    covariance: Covariance = "factors"


@dataclass(frozen=True, eq=False)
class PortfolioSimulator(Simulator[Array]):
    """The simulator of ``PortfolioEnv``, whose docstring is the specification."""

    settings_class = PortfolioSettings

    settings: PortfolioSettings = field(default_factory=PortfolioSettings)

    def __post_init__(self) -> None:
        if self.settings.action != "shares":
            return
        # The paper's orders are whole shares. The rules have to say so, since baselines and orders read them too.
        # A frozen dataclass has no other way to complete a field.
        if not self.rules.lot:
            object.__setattr__(self, "rules", self.rules.changed(lot=1))
        if self.settings.max_shares < self.rules.lot:
            raise UserError(f"max_shares must be at least the lot of {self.rules.lot:g}, or nothing can be traded")

    @property
    def zero_is_benchmark(self) -> bool:
        return self.settings.action == "weights"

    @property
    def observation_space(self) -> spaces.Dict:
        n_assets, n_inputs = self.market.indicators.shape[1:]
        parts: dict[str, spaces.Space] = {
            "indicators": spaces.Box(-INDICATOR_LIMIT, INDICATOR_LIMIT, (n_assets, n_inputs)),
            "account": spaces.Box(0, 1, (n_assets + 1,)),
        }
        if self.settings.covariance == "full":
            parts["covariance"] = spaces.Box(-COVARIANCE_LIMIT, COVARIANCE_LIMIT, (n_assets, n_assets))
        else:
            parts["factors"] = spaces.Box(-COVARIANCE_LIMIT, COVARIANCE_LIMIT, (n_assets, N_FACTORS + 1))
        return spaces.Dict(parts)

    @property
    def action_space(self) -> spaces.Box:
        n_shared = N_SHARED if self.settings.action == "weights" else 0
        return spaces.Box(-1, 1, (len(self.market.tickers) + n_shared,))

    def differentiable(self, device: "th.device | str") -> "PortfolioSimulator[th.Tensor]":
        """The same simulator on torch tensors. Lots have no gradient, so it trades fractions."""
        return PortfolioSimulator(self.market.to(device), self.rules.changed(lot=0), self.settings)

    def observe(self: "PortfolioSimulator[np.ndarray]", state: State) -> dict[str, np.ndarray]:
        account = state.steered
        observation = self.market.observe(state.day, self.settings.covariance)
        observation["account"] = side_by_side(account.weights, account.cash / (account.wealth + TINY))
        return observation

    def targets(self, state: State[Array], action: Array) -> Array:
        if self.settings.action == "shares":
            return self._targets_of_shares(state, action)
        active = self.market.active[state.day]
        held = state.steered.weights

        # The pace releases a share of every position: none at -1, an eighth at 0, and all of it at 1.
        released_share = (0.5 + 0.5 * entry(action, PACE)) ** 3
        kept = held - released_share * (held * active)
        free = positive(1 - total(kept))

        # The reserve keeps a share of the free money in cash.
        invested = free * (1 - positive(entry(action, RESERVE)))

        # The rest is spread in proportion to (1 + score) ** 4. The power lets scores that are far from their
        # limits make a concentrated portfolio. Squaring twice is several times quicker than `** 4`.
        base = (1 + action)[..., :-N_SHARED] * active
        square = base * base
        preference = square * square
        return kept + preference * (invested / (total(preference) + NO_PREFERENCE))

    def _targets_of_shares(self, state: State[Array], action: Array) -> Array:
        """The weights after trading ``action * max_shares`` of each asset, as far as the account can."""
        account = state.account
        close = self.market.close[state.day]
        adjusted_lot = self.adjusted_lot(state.day)
        assert isinstance(action, np.ndarray) and adjusted_lot is not None
        most_lots = self.settings.max_shares // self.rules.lot
        wanted = np.round(action * most_lots) * adjusted_lot * self.market.tradable[state.day]
        orders = affordable(account, wanted, close, self.rules.cost_rate)
        orders = np.where(orders > 0, round_down(orders, adjusted_lot), orders)
        return (account.shares + orders) * close * (1 / (account.wealth + TINY))

    def reward(self, before: Account[Array], after: Account[Array]) -> Array:
        return (after.wealth - before.wealth) / (before.wealth + TINY) * self.settings.reward_scale


def action_for(weights: ArrayLike) -> np.ndarray:
    """
    The ``weights`` action that moves at once to an allocation.

    :param weights: Each asset's share of wealth; what they leave of 1 is cash
    """
    weights = np.asarray(weights, dtype=np.float64)
    invested = weights.sum(-1, keepdims=True)
    if not ((weights >= 0).all() and (invested <= 1 + SUM_TOLERANCE).all()):
        raise UserError("weights must be numbers, none negative, that sum to at most 1")
    # The inverse of (1 + score) ** 4, with the largest weight at a score of 1.
    scores = 2 * (weights / (weights.max(-1, keepdims=True) + TINY)) ** 0.25 - 1
    reserve = 1 - invested
    full_pace = np.ones_like(invested)
    return np.concatenate([scores, reserve, full_pace], -1).astype(np.float32)
