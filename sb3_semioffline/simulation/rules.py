"""The terms on which an account trades."""

from typing import Annotated, Literal

from pydantic import Field

from sb3_semioffline.settings import NonNegative, Number, Settings, Share

CostRate = Annotated[Number, Field(ge=0, le=0.25)]


class Rules(Settings):
    """
    The terms on which an account trades. Each is an env setting.

    :param cash: The starting cash
    :param commission: The share of each trade's value that is paid in fees
    :param slippage: The share of each trade's value that is lost to a worse price
    :param fill: When a close's orders fill; ``next_open`` uses the next close where there is no open
    :param lot: Orders are multiples of this many shares at the source's close; 0 allows fractions
    :param max_weight: The largest target weight of any one asset; what an agent asks above it stays in cash
    :param delisting_loss: The share of its last price that a delisted asset loses. By default 30% if the
        price had more than halved from its year's high, else nothing
    """

    cash: Annotated[Number, Field(ge=0.01, le=1e15)] = 1_000_000.0
    commission: CostRate = 0.001
    slippage: CostRate = 0.0
    fill: Literal["next_open", "next_close", "same_close"] = "next_open"
    lot: NonNegative = 0
    max_weight: Annotated[Number, Field(gt=0, le=1)] = 1.0
    delisting_loss: Share | None = None

    @property
    def cost_rate(self) -> float:
        """The share of each trade's value that it costs."""
        return self.commission + self.slippage
