"""The stock-trading env of the DQN paper."""

import numpy as np

from sb3_semioffline.envs.batched import Infos
from sb3_semioffline.envs.market_env import MarketEnv, MarketVecEnv
from sb3_semioffline.simulation.trading_simulator import TradingSimulator


class TradingVecEnv(MarketVecEnv):
    def infos(self, days: np.ndarray, credits: np.ndarray) -> Infos:
        # No learner of this env reads them, and filling them would take longer than the step.
        return [{} for _ in range(self.num_envs)]


class TradingEnv(MarketEnv):
    """
    One stock, or a few in one account, traded once a day.

    ## Observation

    | entries | content |
    |---|---|
    | N | The log of each price over its price at the episode's start |
    | 1 | The log of the account's value over its value at the episode's start |
    | N | Each position, as a share of that value |
    | 1 | Cash, likewise |
    | N x K | Each stock's indicators, unless `indicators=False` |

    ## Action

    With `action="continuous"`, a number in [-1, 1] for each stock: a positive one spends that share of the
    cash, a negative one sells that share of the position. With `action="grid"`, action 0 holds and each
    other trades one stock by one of `2 * levels` sizes, from selling all to spending all.

    With shorts or leverage, the number is the share of the way to `max_weight`, or to `min_weight`.

    ## Reward

    The day's profit p as a share of the starting cash, so that an episode's rewards add up to its profit.
    A risk preference makes it `p - risk_aversion / 2 * p ** 2`. With an `objective` other than `active`,
    it is that objective's.

    ## Episodes and settings

    See `MarketEnv`.
    """

    simulator_class = TradingSimulator
    default_universe = "Trading-v0"

    def batched(self, n_envs: int) -> TradingVecEnv:
        return TradingVecEnv(self, n_envs)
