"""Models and functions as strategies: from the state of an account to its target weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_semioffline.common.asset_policy import AssetPolicy
from sb3_semioffline.common.env_access import AnyEnv, changing_wrappers, layers, one_market_env
from sb3_semioffline.common.playback import Recording, record
from sb3_semioffline.common.prepared import PreparedPolicy
from sb3_semioffline.data.options import listing
from sb3_semioffline.data.prices import ticker_key
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import Observation, Simulator, State, Strategy

SUM_TOLERANCE = 1e-5  # weights that were rounded, or are float32, can add up to a little over 1
ROUNDING = 0.01  # weights that were rounded to whole percents can miss 1 by this much


@runtime_checkable
class Model(Protocol):
    """An SB3 model or policy, or anything else that predicts as they do."""

    observation_space: spaces.Space

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]: ...


# From one observation to the assets' weights, in the market's order or by ticker. The rest of 1 is cash.
WeightFunction = Callable[[Any], ArrayLike | pd.Series | dict[str, float]]


def policy_of(decider: object) -> object:
    return getattr(decider, "policy", decider)


def normaliser_of(decider: object) -> VecNormalize | None:
    """The ``VecNormalize`` that a model trains behind, if any."""
    return decider.get_vec_normalize_env() if isinstance(decider, BaseAlgorithm) else None


def has_memory(decider: object) -> bool:
    """Whether a policy carries a state from one step to the next."""
    policy = policy_of(decider)
    # A recurrent layer in a features extractor only reads the one observation, but playing it in order is harmless.
    return isinstance(policy, nn.Module) and any(isinstance(layer, nn.RNNBase) for layer in policy.modules())


def as_weights(given: object, simulator: Simulator, when: pd.Timestamp) -> np.ndarray:
    """
    A user's weights in the market's order of tickers. Labelled ones go by their labels; those left out are 0.

    :param when: The day of the decision, for an error to name
    """
    tickers = simulator.market.tickers
    if isinstance(given, dict):
        given = pd.Series(given, dtype=float)
    if isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex):
        weights = np.zeros(len(tickers) + 1)
        weights[_places_of(given.index, tickers, when)] = given.to_numpy(np.float64)
    else:
        weights = np.asarray(given, dtype=np.float64)

    if fault := _fault_of(weights, tickers, simulator.mandate.on_margin):
        raise UserError(f"the weights of {stamp(when)} {fault}")
    return weights[: len(tickers)]


def as_weight_rows(table: pd.DataFrame, simulator: Simulator) -> np.ndarray:
    """``as_weights`` for each row of a table by date."""
    tickers = simulator.market.tickers
    is_labelled = not isinstance(table.columns, pd.RangeIndex)
    if not is_labelled:  # its length has to fit
        as_weights(table.iloc[0], simulator, table.index[0])
    rows = np.zeros((len(table), len(tickers) + 1))
    rows[:, _places_of(table.columns, tickers, table.index[0]) if is_labelled else range(table.shape[1])] = table
    # Only a row that is not plainly right is looked at closely.
    is_plain = (rows.min(1) >= 0) & (rows.sum(1) <= 1 + SUM_TOLERANCE) & (rows[:, -1] == 0)
    for row in np.flatnonzero(~is_plain):
        as_weights(rows[row], simulator, table.index[row])
    return np.ascontiguousarray(rows[:, :-1])


def _places_of(labels: pd.Index, tickers: list[str], when: pd.Timestamp) -> list[int]:
    """Where each label is among the tickers; cash comes after them."""
    exact = {ticker: place for place, ticker in enumerate(tickers)}  # CASH in capitals can be a ticker
    places = {ticker_key(ticker): place for ticker, place in exact.items()} | {"cash": len(tickers)}
    keys = [ticker_key(str(label)) for label in labels]
    unknown = [label for label, key in zip(labels, keys, strict=True) if key not in places]
    if unknown or len(set(keys)) < len(keys):
        raise UserError(
            f"the weights of {stamp(when)} must name each asset at most once, among {listing(tickers)}; "
            f"they name {listing(unknown or labels)}"
        )
    return [exact.get(label, places[key]) for label, key in zip(labels, keys, strict=True)]


def _fault_of(weights: np.ndarray, tickers: list[str], on_margin: bool) -> str | None:
    n_assets = len(tickers)
    if weights.shape not in ((n_assets,), (n_assets + 1,)):
        return f"must be {n_assets} numbers, or one more for cash, and have the shape {weights.shape}"
    for place in np.flatnonzero(~np.isfinite(weights) | ((weights < 0) & (not on_margin))):
        return (
            f"must be numbers, negative only if min_weight is, and give {[*tickers, 'cash'][place]} {weights[place]:g}"
        )
    whole = weights.sum()
    if whole > 1 + SUM_TOLERANCE and not on_margin:
        return f"are shares of wealth that sum to at most 1, and these sum to {whole:g}"
    states_cash = weights[n_assets:].any()
    if states_cash and abs(whole - 1) > ROUNDING:
        return f"state the cash, so they must sum to 1, and these sum to {whole:g}"
    return None


def keep_held(weights: np.ndarray, state: State) -> np.ndarray:
    """Observed weights are float32. Handing them back means holding, and not trading the rounding error."""
    held = state.steered.weights
    return np.where(weights == held.astype(np.float32), held, weights)


def predict(
    model: Model, observation: Observation, normaliser: VecNormalize | None, batch_shape: tuple[int, ...], **memory: Any
) -> tuple[np.ndarray, Any]:
    """The model's deterministic action, and its recurrent state."""
    if isinstance(observation, dict) and isinstance(model.observation_space, spaces.Box):
        # It was trained behind gymnasium's FlattenObservation, which orders the parts by name.
        parts = [observation[key].reshape(*batch_shape, -1) for key in sorted(observation)]
        observation = np.concatenate(parts, -1)
    if normaliser is not None:
        observation = normaliser.normalize_obs(observation)
    try:
        action, state = model.predict(observation, deterministic=True, **memory)
    except ValueError as error:
        raise UserError(
            f"the model cannot act on this env; give it the assets and wrappers of its training. {error}"
        ) from error
    return _if_finite(action), state


def _if_finite(action: np.ndarray) -> np.ndarray:
    if not np.isfinite(action).all():
        raise UserError("the model's action is not finite; it may have diverged in training")
    return action


@dataclass(frozen=True)
class ModelAgent:
    """A model that decides from one observation, so that it can be asked about any state, or a batch of them."""

    simulator: Simulator
    decider: Model
    normaliser: VecNormalize | None = None

    @cached_property
    def _prepared(self) -> PreparedPolicy | None:
        """For this package's own policies there is a quicker way than ``predict``."""
        policy = policy_of(self.decider)
        if not (isinstance(policy, AssetPolicy) and isinstance(self.simulator, PortfolioSimulator)):
            return None
        model_is_plain = policy is self.decider or type(self.decider).predict is BaseAlgorithm.predict
        if self.normaliser is not None or not (model_is_plain and policy.sees_market_apart):
            return None
        # It refuses a policy that does not fit the env, and takes it out of training mode.
        predict(self.decider, self.simulator.observe(self.simulator.start(0)), None, ())
        return PreparedPolicy(policy, self.simulator)

    def output(self, state: State) -> np.ndarray:
        """The action."""
        if self._prepared is not None:
            return _if_finite(self._prepared(state)).astype(np.float64)
        action, _ = predict(self.decider, self.simulator.observe(state), self.normaliser, np.shape(state.day))
        return action.astype(np.float64) if action.dtype.kind == "f" else action

    def __call__(self, state: State) -> np.ndarray:
        return self.simulator.targets(state, self.output(state))


@dataclass(frozen=True)
class FunctionAgent:
    """A function from one observation to weights."""

    simulator: Simulator
    decider: WeightFunction

    def output(self, state: State) -> np.ndarray:
        """The weights."""
        if np.ndim(state.day):
            return np.stack([self.output(state.rows(row)) for row in range(len(state.day))])
        given = self.decider(self.simulator.observe(state))
        return as_weights(given, self.simulator, self.simulator.market.dates[state.day])

    def __call__(self, state: State) -> np.ndarray:
        return keep_held(self.output(state), state)


@dataclass
class PlayedAgent:
    """
    An agent that depends on earlier steps, through its wrappers or its own memory.

    It plays each episode once, from the first day on, and answers with the targets that it chose then.

    :param env: The market env with the agent's wrappers
    :param last_day: The last close at which it will be asked to decide
    :param last_account: Real holdings to decide for at that close, in place of those that it has built up
    """

    simulator: Simulator
    decider: Model | WeightFunction
    env: AnyEnv
    last_day: int
    normaliser: VecNormalize | None = None
    last_account: Account | None = None
    _episodes: dict[int, Recording] = field(default_factory=dict, init=False)

    def play(self, days: range) -> Recording:
        """Play one episode through the wrappers."""
        memory: dict[str, Any] = {}

        def act(observations: Any) -> tuple[np.ndarray, Strategy | None]:
            n_rows = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
            if not isinstance(self.decider, Model):
                return self._ask_function(self.decider, observations, n_rows)
            actions, state = predict(self.decider, observations, self.normaliser, (n_rows,), **memory)
            if state is not None:
                memory.update(state=state, episode_start=np.zeros(n_rows, dtype=bool))
            return actions, None

        return record(self.env, act, Recording(self.simulator, days, self.last_account))

    def _ask_function(self, function: WeightFunction, observations: Any, n_rows: int) -> tuple[np.ndarray, Strategy]:
        if isinstance(observations, dict):
            given = function({key: rows[0] for key, rows in observations.items()})
        else:
            given = function(observations[0])

        def chosen(state: State) -> np.ndarray:
            return keep_held(as_weights(given, self.simulator, self.simulator.market.dates[state.day]), state)

        return no_actions(self.env, n_rows), chosen

    def __call__(self, state: State) -> np.ndarray:
        if np.ndim(state.day):
            return np.stack([self(state.rows(row)) for row in range(len(state.day))])
        first_day = int(state.first_day)
        if first_day not in self._episodes:
            self._episodes[first_day] = self.play(range(first_day, self.last_day + 1))
        return self._episodes[first_day].targets.get(int(state.day), state.steered.weights)


Agent = ModelAgent | FunctionAgent | PlayedAgent


def no_actions(env: AnyEnv, n_rows: int) -> np.ndarray:
    """The zero action for each row of a VecEnv."""
    return np.zeros((n_rows, *(env.action_space.shape or ())), dtype=env.action_space.dtype)


def make_agent(
    decider: Model | WeightFunction,
    env: AnyEnv,
    last_day: int,
    normaliser: VecNormalize | None = None,
    simulator: Simulator | None = None,
) -> Agent:
    """
    The strategy of a model or function in an env, with the env's wrappers honoured.

    :param last_day: The last close at which it will be asked to decide
    :param normaliser: Scales the observations, unless the env has a ``VecNormalize``; by default the model's own
    :param simulator: Takes the place of the env's own, to act on newer prices
    """
    simulator = simulator or one_market_env(env, "an agent").simulator
    if not isinstance(decider, Model) and not callable(decider):
        raise UserError(f"an agent is an SB3 model, a function or a DataFrame of weights, not {decider!r:.60}")
    if any(isinstance(layer, VecNormalize) for layer in layers(env)):
        normaliser = None
    elif normaliser is None:
        normaliser = normaliser_of(decider)
    if changing_wrappers(env) or has_memory(decider):
        return PlayedAgent(simulator, decider, env, last_day, normaliser)
    if isinstance(decider, Model):
        return ModelAgent(simulator, decider, normaliser)
    return FunctionAgent(simulator, decider)
