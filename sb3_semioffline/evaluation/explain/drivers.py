"""
Each input's part in the weights that an agent aims for, as Shapley values.

An input is switched off for all assets at once, by giving it its neutral value. So any model can be explained, trees
and SB3's own included, and the parts add up to the aim less the aim at neutral inputs.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch as th

from sb3_semioffline.common.agents import ModelAgent, predict
from sb3_semioffline.market.arrays import TINY, total
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import Observation, State
from sb3_semioffline.simulation.trading_simulator import TradingSimulator

COVARIANCE = "covariance"
HOLDINGS = "holdings"
PRICE = "price"
POSITION_COLUMNS = ("target", "aim", "neutral")  # in a table of positions, these stand beside the inputs
ORDERINGS = 8  # the random orders in which inputs are switched on
FLAT = 1e-9


class Contributions(NamedTuple):
    """
    :param neutral: Days x assets: the aim with every input at its neutral value
    :param parts: Days x assets x inputs: what each adds to that
    :param values: Likewise: the input itself. For the covariance it is the asset's volatility a year
    """

    names: list[str]
    neutral: np.ndarray
    parts: np.ndarray
    values: np.ndarray

    @property
    def aim(self) -> np.ndarray:
        return self.neutral + self.parts.sum(-1)


class Switchboard:
    """An agent in a batch of states, with a switch for each input."""

    def __init__(self, agent: ModelAgent, states: State):
        self.agent = agent
        self.simulator = simulator = agent.simulator
        self.states = states
        self.observation = simulator.observe(states)
        market = simulator.market
        self.indicators = market.indicators[states.day][..., :-1]  # the last only says whether the asset is active
        if isinstance(simulator, TradingSimulator):
            others = {PRICE: np.log(market.close[states.day] / market.close[states.first_day])}
        else:
            others = {COVARIANCE: market.variances(states.day) ** 0.5}
        others[HOLDINGS] = states.account.weights
        taken = (*others, *POSITION_COLUMNS)
        self.names = [*(f"{name} (feature)" if name in taken else name for name in market.names[:-1]), *others]
        self.values = np.dstack([self.indicators, *others.values()])

    def aim(self, is_on: np.ndarray) -> np.ndarray:
        """
        Days x assets. A ``weights`` action moves only a part of the way each day, so its aim is what it would buy with
        an account that is all cash. The aim of any other action is its target.
        """
        simulator = self.simulator
        action, _ = predict(self.agent.decider, self._switched(is_on), self.agent.normaliser, self.states.day.shape)
        start = simulator.start(self.states.day) if simulator.zero_is_benchmark else self.states
        return simulator.limit(start, simulator.targets(start, action))

    def _switched(self, is_on: np.ndarray) -> Observation:
        *indicators_on, other_on, holdings_on = is_on
        if isinstance(self.observation, np.ndarray):  # see `TradingEnv` for its layout
            n_stocks = self.indicators.shape[1]
            switches = [[other_on] * (n_stocks + 1), [holdings_on] * (n_stocks + 1), indicators_on * n_stocks]
            return self.observation * np.concatenate(switches, dtype=np.float32)

        assert isinstance(self.simulator, PortfolioSimulator)
        observation = dict(self.observation)
        observation["indicators"] = observation["indicators"] * np.array([*indicators_on, 1], dtype=np.float32)
        if not other_on:
            key = "factors" if "factors" in observation else "covariance"
            observation[key] = self._alike(observation[key], key).astype(np.float32)
        if not holdings_on:
            weights = self.simulator.benchmark_weights(self.states.day)
            observation["account"] = np.hstack([weights, 1 - total(weights)], dtype=np.float32)
        return observation

    def _alike(self, covariance: np.ndarray, key: str) -> np.ndarray:
        """The covariance of a market whose assets all have the mean risk."""
        equal = self.simulator.market.equal_weights(self.states.day)[..., None]
        if key == "factors":
            loadings = (covariance[..., :-1] * equal).sum(1, keepdims=True)
            variances = (covariance[..., :-1] ** 2).sum(-1, keepdims=True) + covariance[..., -1:]
            own = (variances * equal).sum(1, keepdims=True) - (loadings**2).sum(-1, keepdims=True)
            return np.broadcast_to(np.concatenate([loadings, own], -1), covariance.shape)
        shared = equal.mT @ covariance @ equal
        variance = covariance.diagonal(axis1=1, axis2=2)[:, None] @ equal
        return shared + (variance - shared) * np.eye(covariance.shape[-1])


def contributions(agent: ModelAgent, states: State) -> Contributions:
    from captum.attr import ShapleyValueSampling

    board = Switchboard(agent, states)
    n_inputs = len(board.names)

    def aims(switches: th.Tensor) -> th.Tensor:
        return th.as_tensor(board.aim(switches[0].numpy())).reshape(1, -1)

    with th.random.fork_rng(devices=[]):
        th.manual_seed(0)
        parts = ShapleyValueSampling(aims).attribute(th.ones(1, n_inputs), baselines=0, n_samples=ORDERINGS)
    neutral = board.aim(np.zeros(n_inputs))
    return Contributions(board.names, neutral, parts.double().numpy().reshape(board.values.shape), board.values)


def rank_drivers(found: Contributions, is_active: np.ndarray) -> pd.DataFrame:
    """
    A row an input, the most important first.

    | column | meaning |
    |---|---|
    | importance | The share of wealth that it moves on a usual day: the sum of its parts' sizes |
    | direction | The correlation of its part with its value: above 0, a high value raises the asset's weight |
    | exposure | The share of wealth that it moves between cash and the assets |
    """
    parts = found.parts[is_active]
    values = found.values[is_active] - found.values[is_active].mean(0)
    spread = parts.std(0) * values.std(0)
    table = {
        "importance": abs(found.parts).sum(1).mean(0),
        "direction": np.where(parts.std(0) > FLAT, (parts * values).mean(0) / (spread + TINY), 0),
        "exposure": abs(found.parts.sum(1)).mean(0),
    }
    return pd.DataFrame(table, pd.Index(found.names, name="input")).sort_values("importance", ascending=False)
