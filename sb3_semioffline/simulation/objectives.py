"""
What a portfolio is for, as the worth of each step's return.

An env's reward, a learner's loss and validation's score are all made of ``reward``.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple

import numpy as np

from sb3_semioffline.errors import UserError, one_line
from sb3_semioffline.market.arrays import Array, namespace
from sb3_semioffline.market.calendar import QUARTER, YEAR

if TYPE_CHECKING:
    import torch as th

# A Sharpe ratio does not say how much to invest. This makes a benchmark with such a ratio worth holding in full.
USUAL_SHARPE = 0.5
USUAL_SHARPE_A_DAY = USUAL_SHARPE / YEAR**0.5
WORST_RETURN = -0.999  # a wipe-out has no logarithm
ORDINARY_VOLATILITY = 0.01


class Backdrop(NamedTuple, Generic[Array]):
    """
    What a return is judged against.

    :param cash: The return of cash over the same step
    :param volatility: The deviation of the benchmark's return in one bar, over the year before
    :param usual_sharpe: ``USUAL_SHARPE``, for one bar
    """

    cash: Array | float
    volatility: Array
    usual_sharpe: float = USUAL_SHARPE_A_DAY


class Objective:
    """
    ``active``: the return itself. The benchmark's does not depend on the agent, so it need not be subtracted.

    :cvar risk_aversion: What a learner charges by default for the variance of its return over the benchmark's
    :cvar tracks_benchmark: Whether holding cash counts as straying too. Otherwise the objective itself judges that
    """

    risk_aversion: ClassVar[float] = 40.0
    tracks_benchmark: ClassVar[bool] = True

    def reward(self, returns: Array, backdrop: Backdrop[Array]) -> Array:
        """The worth of each return, on the scale of a return."""
        return returns

    def slope(self, returns: np.ndarray, backdrop: Backdrop) -> np.ndarray | float:
        """What a little more return would add to each ``reward``. It weighs each asset's part."""
        return 1.0

    def utility(self, returns: "th.Tensor", backdrop: "Backdrop[th.Tensor]") -> "th.Tensor":
        """The worth of days x accounts of returns, on the scale of one day's."""
        return self.reward(returns, backdrop).mean()


class Sharpe(Objective):
    """The return above cash, less a charge for its square. The best portfolios under it have the best Sharpe ratio."""

    # Means are hard to learn, so it too is kept from straying far.
    risk_aversion = 30.0
    tracks_benchmark = False

    def reward(self, returns: Array, backdrop: Backdrop[Array]) -> Array:
        excess = returns - backdrop.cash
        return excess * (1 - 0.5 * backdrop.usual_sharpe * excess / backdrop.volatility)

    def slope(self, returns: np.ndarray, backdrop: Backdrop) -> np.ndarray:
        return 1 - backdrop.usual_sharpe / backdrop.volatility * (returns - backdrop.cash)


class Growth(Objective):
    """The logarithm of wealth."""

    risk_aversion = 0.0
    tracks_benchmark = False

    def reward(self, returns: Array, backdrop: Backdrop[Array]) -> Array:
        return namespace(returns).log1p(returns.clip(WORST_RETURN, None))

    def slope(self, returns: np.ndarray, backdrop: Backdrop) -> np.ndarray:
        return 1 / (1 + returns.clip(WORST_RETURN, None))


class OwnObjective(Objective):
    """
    A user's function of a series of returns. ``utility`` is that function itself.

    A reward has only one step to go by. It is what that step's return adds to the function in the middle of a fixed
    quarter of ordinary days.
    """

    risk_aversion = 0.0
    tracks_benchmark = False

    def __init__(self, function: Callable[["th.Tensor"], Any]):
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.sensitivity = self._measure_sensitivity()

    def value(self, returns: np.ndarray) -> float:
        """The function of one series."""
        import torch as th

        return float(self.function(th.tensor(returns)))

    @staticmethod
    def _ordinary_days() -> np.ndarray:
        noise = np.random.default_rng(0).normal(size=QUARTER)
        return ORDINARY_VOLATILITY * ((noise - noise.mean()) / noise.std() + USUAL_SHARPE_A_DAY)

    def _measure_sensitivity(self) -> float:
        """How far the function moves with the returns: 1 for their mean. Dividing by it gives it that scale."""
        import torch as th

        returns = th.tensor(self._ordinary_days(), requires_grad=True)
        demand = f"the objective {self.name} must take a 1-D tensor of returns, and give one number with a gradient"
        try:
            with th.enable_grad():
                (gradient,) = th.autograd.grad(self.function(returns), returns)
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise UserError(f"{demand}: {one_line(error)}") from error
        sensitivity = gradient.abs().sum().item()
        if not 0 < sensitivity < np.inf:
            raise UserError(f"{demand}; on ordinary returns that gradient is {sensitivity}")
        return sensitivity

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns from -99% to +99%, closest together around 0, and their rewards."""
        returns = 0.99 * np.linspace(-1, 1, 201) ** 3
        days = self._ordinary_days()
        values = np.array([self.value(np.insert(days, QUARTER // 2, one)) for one in returns])
        added = values - self.value(np.insert(days, QUARTER // 2, 0.0))
        return returns, added * (QUARTER + 1) / self.sensitivity

    def reward(self, returns: Array, backdrop: Backdrop[Array]) -> Array:
        assert isinstance(returns, np.ndarray | float), "tensors are given to the function itself"
        return np.interp(returns, *self._table)

    def slope(self, returns: np.ndarray, backdrop: Backdrop) -> np.ndarray:
        known_returns, rewards = self._table
        return np.interp(returns, known_returns, np.gradient(rewards, known_returns))

    def utility(self, returns: "th.Tensor", backdrop: "Backdrop[th.Tensor]") -> "th.Tensor":
        import torch as th

        return th.stack([self.function(account) for account in returns.T]).mean() / self.sensitivity


NAMED_OBJECTIVES = {"active": Objective, "sharpe": Sharpe, "growth": Growth}


def make_objective(setting: str | Callable[..., Any]) -> Objective:
    return NAMED_OBJECTIVES[setting]() if isinstance(setting, str) else OwnObjective(setting)
