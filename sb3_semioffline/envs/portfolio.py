"""The multi-asset env of the SC-MDP paper."""

from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator


class PortfolioEnv(MarketEnv):
    """
    A portfolio of N assets under a `Mandate`: by default long-only, against equal weight, and traded once a day.

    ## Observation

    | key | shape | content |
    |---|---|---|
    | `indicators` | N x K | Scale-free indicators; all zero for an asset that has not traded for ten days |
    | `factors` | N x 9 | Eight loadings and the own variance of the trailing year's covariance, or |
    | `covariance` | N x N | with `covariance="full"`, the matrix itself |
    | `account` | N + 1 | The share of wealth in each asset, then in cash |

    ## Action

    With `action="weights"`, N scores, a reserve and a pace, all in [-1, 1]. The target releases
    `((1 + pace) / 2) ** 3` of every position. Of the cash then free it keeps the share `max(reserve, 0)`
    and spreads the rest in proportion to `(1 + score) ** 4`. So all zeros is equal weight, all -1 holds
    still, and `action_for(weights)` reaches any allocation at once, all cash included.

    With shorts, leverage or another benchmark, the target moves that share of the way to the benchmark's
    weights plus `4 * (score + score ** 3) * max_gross / N`, all times `1 - max(reserve, 0)`.

    With `action="shares"`, N numbers in [-1, 1]: each times `max_shares`, rounded, is an order in shares.

    With `lot`, `fixed_fee` or `min_trade`, the agent sees and steers an account that has none of them, and the
    real one follows it. The reward is the real one's.

    ## Reward

    What the mandate's objective makes of the step's return on wealth, after costs. For `active` it is that return.

    ## Episodes and settings

    See `MarketEnv`.
    """

    simulator_class = PortfolioSimulator  # type: ignore[assignment]  # mypy does not apply the array type's default
    default_universe = "Portfolio-v0"
