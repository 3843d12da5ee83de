"""What a trade costs beyond a share of its value."""

from abc import abstractmethod
from typing import Generic, NamedTuple

from sb3_semioffline.market.arrays import TINY, Array
from sb3_semioffline.settings import NonNegative, Settings


class Trade(NamedTuple, Generic[Array]):
    """
    One bar's trades. Each field has an entry for each asset, in a NumPy array or a torch tensor.

    :param bought: The money spent on purchases, and ``sold`` that from sales; neither is negative
    :param shares: The number of shares either way, as the source counts them
    :param volatility: The deviation of the asset's return in one bar, over the last quarter
    :param usual_value: The money traded in it in a bar, over the last quarter; infinite where that is not known
    """

    bought: Array
    sold: Array
    shares: Array
    volatility: Array
    usual_value: Array

    @property
    def value(self) -> Array:
        return self.bought + self.sold


class Cost(Settings):
    """
    The base class of a cost, for the env setting ``costs``. Its fields are its settings::

        class StampDuty(Cost):
            rate: float = 0.005

            def __call__(self, trade):
                return self.rate * trade.bought

    A larger trade must not cost less, and no trade must cost nothing. Plain arithmetic serves arrays and tensors.
    """

    @abstractmethod
    def __call__(self, trade: Trade[Array]) -> Array:
        """The money that each asset's trade costs."""


class FixedFee(Cost):
    """
    :param fee: The money that each trade costs
    :param smoothing: A step has no gradient. With this, a trade of this value pays half of the fee, and smaller
        ones about in proportion
    """

    fee: NonNegative
    smoothing: NonNegative = 0.0

    def __call__(self, trade: Trade[Array]) -> Array:
        return self.fee * trade.value / (trade.value + self.smoothing + TINY)


class Impact(Cost):
    """The square-root law: a trade moves the price by ``strength * volatility * sqrt(value / usual_value)``."""

    strength: NonNegative

    def __call__(self, trade: Trade[Array]) -> Array:
        # Written as one power of the value, since a square root has no gradient at 0.
        return self.strength * trade.volatility * trade.value**1.5 / trade.usual_value**0.5
