"""What an agent sees, does and earns in a portfolio of many assets."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_semioffline.errors import UserError
from sb3_semioffline.market.arrays import TINY, Array, at_most_one, entry, positive, total
from sb3_semioffline.market.covariance import N_FACTORS
from sb3_semioffline.market.indicators import INDICATOR_LIMIT
from sb3_semioffline.market.market import Covariance
from sb3_semioffline.settings import Count
from sb3_semioffline.simulation.lots import round_down
from sb3_semioffline.simulation.simulator import WEIGHT_LIMIT, Simulator, SimulatorSettings, State

if TYPE_CHECKING:
    import torch as th

# A `weights` action is a score for each asset, then these two entries.
RESERVE = -2
PACE = -1
N_SHARED = 2
# Keeps the division finite, and its gradient too, when every score is -1.
NO_PREFERENCE = 1e-18
ZERO_PACE = 1 / 8  # the share that a pace of 0 releases
# With `max_positions`, an asset takes the place of a holding only if its score is about this much higher.
HOLDING_BONUS = 0.1
WIDEST_BAND = 0.5  # of the usual tilt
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
        if self.settings.action == "shares":
            # The paper's orders are whole shares. The mandate has to say so, since baselines and orders read it too.
            # A frozen dataclass has no other way to complete a field.
            if not self.mandate.lot:
                object.__setattr__(self, "mandate", self.mandate.changed(lot=1))
            if self.settings.max_shares < self.mandate.lot:
                raise UserError(
                    f"max_shares must be at least the lot of {self.mandate.lot:g}, or nothing can be traded"
                )
        super().__post_init__()

    @property
    def zero_is_benchmark(self) -> bool:
        return self.settings.action == "weights"

    @property
    def observation_space(self) -> spaces.Dict:
        n_assets, n_inputs = self.market.indicators.shape[1:]
        lowest, highest = (-WEIGHT_LIMIT, WEIGHT_LIMIT) if self.mandate.on_margin else (0.0, 1.0)
        parts: dict[str, spaces.Space] = {
            "indicators": spaces.Box(-INDICATOR_LIMIT, INDICATOR_LIMIT, (n_assets, n_inputs)),
            "account": spaces.Box(lowest, highest, (n_assets + 1,)),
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
        """The same simulator on torch tensors, with whatever has no gradient smoothed out."""
        return PortfolioSimulator(self.market.to(device), self.mandate, self.settings, smooth=True)

    def observe(self: "PortfolioSimulator[np.ndarray]", state: State) -> dict[str, np.ndarray]:
        observation = self.market.observe(state.day, self.settings.covariance)
        observation["account"] = self.observe_account(state)
        return observation

    def observe_account(self: "PortfolioSimulator[np.ndarray]", state: State) -> np.ndarray:
        cash, _, wealth, weights = state.steered
        *batch_shape, n_assets = weights.shape
        # Filling an array is twice as quick as joining two.
        shares_of_wealth = np.empty((*batch_shape, n_assets + 1), dtype=np.float32)
        shares_of_wealth[..., :-1] = weights
        shares_of_wealth[..., -1:] = cash / (wealth + TINY)
        return shares_of_wealth.clip(-WEIGHT_LIMIT, WEIGHT_LIMIT) if self.broker.on_margin else shares_of_wealth

    @cached_property
    def shares_out(self) -> bool:
        """Whether scores divide the wealth among the assets. With shorts or another benchmark, they add to weights."""
        return self.mandate.benchmark == "equal_weight" and not self.mandate.on_margin

    def targets(self, state: State[Array], action: Array) -> Array:
        if self.settings.action == "shares":
            return self._targets_of_shares(state, action)
        # The pace releases a share of every position in each bar: none at -1, an eighth at 0, and all of it at 1.
        released_share = (0.5 + 0.5 * entry(action, PACE)) ** 3
        # The reserve keeps a share in cash.
        invested_share = 1 - positive(entry(action, RESERVE))
        if self.shares_out:
            return self._share_out(state, action, released_share, invested_share)
        return self._tilt(state, action, released_share, invested_share)

    def _share_out(self, state: State[Array], action: Array, released_share: Array, invested_share: Array) -> Array:
        """Spread the released and the idle money in proportion to ``(1 + score) ** 4``."""
        held = state.steered.weights
        wanted = self.market.active[state.day]
        # The power lets scores that are far from their limits make a concentrated portfolio. Squaring twice is
        # several times quicker than `** 4`.
        base = (1 + action)[..., :-N_SHARED] * wanted
        square = base * base
        preference = square * square
        if not self.limits.is_one_cap:
            wanted = self._with_a_place(state, preference)
            preference = preference * wanted
            held = held * (wanted | ~self.market.unfrozen[state.day])  # the others are sold at once

        kept = held - self._until_next_decision(released_share) * (held * wanted)
        invested = positive(1 - total(kept)) * invested_share
        return kept + preference * (invested / (total(preference) + NO_PREFERENCE))

    def _tilt(self, state: State[Array], action: Array, released_share: Array, invested_share: Array) -> Array:
        """Move towards the benchmark's weights plus a tilt for each score."""
        held = state.steered.weights
        scores = action[..., :-N_SHARED]
        # In equal weights. It is the odd part of (1 + score) ** 4, so a small score does the same as in `_share_out`.
        tilt = 4 * scores * (1 + scores * scores)
        benchmark = self.benchmark.weights(state.day)
        equal_weights = self.market.equal_weights(state.day) * self.mandate.max_gross
        # A tilt that all assets share is taken back, as far as it would leave the range of `net`.
        net = total(benchmark + tilt * equal_weights)
        tilt = tilt + (net.clip(*self._net_range(total(benchmark))) - net) / self.mandate.max_gross
        ideal = (benchmark + tilt * equal_weights) * invested_share

        within_range = ideal.clip(self.limits.lowest, None)
        wanted = self._with_a_place(state, abs(within_range) / (equal_weights + TINY))
        if self.mandate.max_positions:  # those with a place take over the net weight of the others
            ideal = ideal + total(within_range * ~wanted) / (total(wanted) + TINY)

        # An empty account buys the benchmark at once, and only a negative pace slows that.
        is_empty = total(abs(held)) == 0
        share = self._until_next_decision(released_share)
        share = share + is_empty * (at_most_one(released_share / ZERO_PACE) - share)
        # Costs are in proportion to a trade, so a small gap is not worth closing. The band is in proportion to the
        # tilts, and closes as the pace nears its fullest.
        usual_tilt = (total(tilt * tilt * equal_weights) / self.mandate.max_gross + TINY) ** 0.5
        band = usual_tilt * equal_weights * invested_share * (1 - share).clip(None, WIDEST_BAND) * ~is_empty
        gap = ideal - held
        frozen = held * ~self.market.unfrozen[state.day]
        beyond_band = positive(gap - band) - positive(-gap - band)
        return (held + share * beyond_band) * wanted + frozen

    def _net_range(self, benchmark_net: Array) -> tuple[Array, Array]:
        """``net``, widened to hold the benchmark's own, so that the zero action stays as it is."""
        least_net, most_net = self.mandate.net
        return benchmark_net.clip(None, least_net), benchmark_net.clip(most_net, None)

    def _until_next_decision(self, share_a_bar: Array) -> Array:
        if self.schedule.is_every_bar:
            return share_a_bar
        return 1 - (1 - share_a_bar) ** self.schedule.usual_bars

    def _with_a_place(self, state: State[Array], size: Array) -> Array:
        """
        The active assets, or with ``max_positions`` those of them that get a place.

        :param size: What the action wants of each, in equal weights
        """
        active = self.market.active[state.day]
        if self.mandate.max_positions is None:
            return active
        held = state.steered.weights
        # A score adds about four times itself to the size.
        return active & self.limits.choose(state.day, held, size + 4 * HOLDING_BONUS * (held != 0))

    def _targets_of_shares(self, state: State[Array], action: Array) -> Array:
        """The weights after trading ``action * max_shares`` of each asset, as far as the account can."""
        account = state.account
        adjusted_lot = self.broker.adjusted_lot(state.day)
        assert isinstance(action, np.ndarray) and adjusted_lot is not None
        most_lots = self.settings.max_shares // self.mandate.lot
        wanted = np.round(action * most_lots) * adjusted_lot * self.market.tradable[state.day]
        orders = self.broker.within_means(state.day, account, wanted)
        orders = np.where(orders > 0, round_down(orders, adjusted_lot), orders)
        return (account.shares + orders) * self.market.close[state.day] * (1 / (account.wealth + TINY))


def action_for(weights: ArrayLike) -> np.ndarray:
    """
    The ``weights`` action that moves at once to an allocation, under a long-only mandate against equal weight.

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
