"""A simulator as a gymnasium env and as a batched VecEnv."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_semioffline.data.prices import Prices
from sb3_semioffline.data.times import stamp
from sb3_semioffline.envs import chart
from sb3_semioffline.envs.batched import BatchedEnv, Infos
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.market.market import Market, build_market
from sb3_semioffline.market.side_data import as_recorded, with_side_data
from sb3_semioffline.market.spans import Span, Spans
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.settings import Count, checked
from sb3_semioffline.simulation.account import Settlement
from sb3_semioffline.simulation.mandate import Mandate
from sb3_semioffline.simulation.one_stock import OneStockSimulator, widened_account, widened_settlement
from sb3_semioffline.simulation.simulator import Observation, Simulator, State

TRAINING_EPISODE = 250
DRAWN_DECIMALS = 6  # or cash of -1e-16 would read as -0.0%


def step_infos(days: np.ndarray, credits: np.ndarray) -> Infos:
    """The ``info`` of each account in a batch."""
    return [{"day": day, "credit": credit} for day, credit in zip(days.tolist(), credits, strict=True)]


class MarketEnv(gym.Env):
    """
    Episodes on one span of a market. Each starts all in cash and is truncated after its last day, or terminated if the
    account is wiped out. A step runs from one decision to the next.

    ``info`` holds the ``day`` number of the decision and each asset's ``credit`` for the step. A wrapper can
    read more from ``state``, the account now, and ``settlement``, the last step's fills and their costs.

    :param span: ``train``, ``validation`` or ``test``
    :param episode_length: Bars in an episode, which starts on a random day. By default 250 in training;
        the other spans are played whole
    :param render_mode: ``rgb_array`` draws the episode's wealth and the holdings
    :param settings: The fields of ``MarketSpec``, of ``Mandate`` and of the settings of the env's simulator
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": chart.FPS}  # noqa: RUF012
    simulator_class: ClassVar[type[Simulator]]
    default_universe: ClassVar[str]
    _state: State
    _settlement: Settlement

    @checked
    def __init__(
        self,
        span: Span = "train",
        episode_length: Count | None = None,
        render_mode: Literal["rgb_array"] | None = None,
        **settings: Any,
    ):
        for name in settings:
            check_choice("env setting", name, self.setting_names())
        spec = MarketSpec.among(self.default_universe, settings)
        prices, spans = spec.prepare()
        self._set_up(spec, self.make_simulator(prices, settings), spans, span)
        self.episode_length = episode_length
        self.render_mode = render_mode

    @classmethod
    def around(cls, simulator: Simulator) -> Self:
        """An env in which a trained agent acts on a simulator's whole market, however short that is."""
        prices = simulator.market.prices
        all_test = Spans(train=range(0), validation=range(0), test=range(len(prices.dates)))
        env = cls.__new__(cls)
        env._set_up(MarketSpec(cls.default_universe, prices), simulator, all_test, "test")
        env.episode_length = None
        return env

    def _set_up(self, spec: MarketSpec, simulator: Simulator, spans: Spans, span: Span) -> None:
        self.market_spec = spec
        self.simulator = simulator
        self._stepper = OneStockSimulator.like(simulator) or simulator
        self.spans = spans
        self._span = span
        if len(self.days) < 2:
            raise UserError(f"the {span} span has under two days; choose an earlier {span}_start")
        schedule = simulator.schedule
        if span != "test" and not schedule.is_every_bar and len(self.days) <= 2 * schedule.most_bars:
            raise UserError(f"the {span} span has {len(self.days)} days, too few to rebalance so seldom")
        self.observation_space = self.simulator.observation_space
        self.action_space = self.simulator.action_space
        self._wealth_so_far: list[float] = []

    @property
    def state(self) -> State:
        """The account now."""
        return replace(self._state, account=widened_account(self._state.account))

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    @property
    def settlement(self) -> Settlement:
        """The last step's fills."""
        return widened_settlement(self._settlement)

    @settlement.setter
    def settlement(self, settlement: Settlement) -> None:
        self._settlement = settlement

    @classmethod
    def setting_names(cls) -> list[str]:
        own = cls.simulator_class.settings_class.model_fields
        return sorted(["span", "episode_length", *MarketSpec.names(), *Mandate.model_fields, *own])

    @classmethod
    def make_simulator(cls, prices: Prices, settings: Mapping[str, Any]) -> Simulator:
        """This env's way of trading, on prices whose extra columns are all features."""
        prices = with_side_data(prices, settings)
        mandate = Mandate.among(cls.simulator_class.mandate_defaults | as_recorded(settings))
        own_settings = cls.simulator_class.settings_class.among(settings)
        spec = MarketSpec.among(cls.default_universe, settings)
        return cls.simulator_class(
            build_market(prices, spec.indicator_names(), spec.clip_features), mandate, own_settings
        )

    @property
    def market(self) -> Market:
        return self.simulator.market

    @property
    def span(self) -> Span:
        return self._span

    @property
    def days(self) -> range:
        """The rows of the market that belong to the span."""
        return getattr(self.spans, self._span)

    @property
    def episode_length(self) -> int:
        """The bars in an episode. It can be set at any time, and never exceeds what the span holds."""
        return self._episode_length

    @episode_length.setter
    @checked
    def episode_length(self, episode_length: Count | None) -> None:
        self._episode_length_setting = episode_length
        default = TRAINING_EPISODE if self.span == "train" else len(self.days)
        self._episode_length = min(episode_length or default, len(self.days) - 1)
        self._last_day = self.days[-1]

    def settings(self) -> dict[str, Any]:
        """Every setting of the env but its span, as plain values."""
        trading = self.simulator.mandate.plain() | dict(self.simulator.settings)
        features = {"features": list(self.market.prices.extras)}  # with those that the signals brought
        return self.market_spec.plain() | features | trading | {"episode_length": self._episode_length_setting}

    def draw_start(self, rng: np.random.Generator) -> int:
        """A first day from which a whole episode stays within the span."""
        bars = max(self._episode_length, self.simulator.schedule.most_bars)
        first_day = rng.integers(self.days.start, max(self.days.stop - bars, self.days.start + 1))
        if self.simulator.schedule.next_day(np.asarray(first_day)) > self._last_day:
            raise UserError(f"the {self.span} span ends before its second decision, so it has no step to take")
        return int(first_day)

    def is_over(self, state: State) -> np.ndarray:
        """Whether the episode has had its length, or its next step would reach into the next span."""
        next_day = self.simulator.schedule.next_day(state.day)
        return (state.day - state.first_day >= self._episode_length) | (next_day > self._last_day)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self._state = self._stepper.start(self.draw_start(self.np_random))
        self._over = False
        self._wealth_so_far = [self.simulator.mandate.cash]
        return self._stepper.observe(self._state), {}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gym.error.ResetNeeded("the episode is over; call reset()")
        before = self._state
        self._state, settlement = self._stepper.step(before, self.checked_action(action))
        self._settlement = settlement
        reward = float(self._stepper.reward(before, self._state))
        is_wiped_out = not settlement.account.wealth > 0
        self._over = is_wiped_out or bool(self.is_over(self._state))
        if self.render_mode:
            self._wealth_so_far.append(float(settlement.account.wealth))
        info = {"day": before.day, "credit": np.array(settlement.credit, copy=None, ndmin=1)}
        return self._stepper.observe(self._state), reward, is_wiped_out, self._over and not is_wiped_out, info

    def checked_action(self, given: ArrayLike, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
        """The action as the simulator takes it: of the right shape, finite, and within the space."""
        space = self.action_space
        action = np.asarray(given)
        if isinstance(space, gym.spaces.Discrete):
            if action.shape == batch_shape and action.dtype.kind in "iu":
                # A single action is compared as a plain number, which is many times quicker.
                lowest = action.min() if batch_shape else int(action)
                highest = action.max() if batch_shape else lowest
                if lowest >= 0 and highest < space.n:
                    return action[()]
        elif action.shape == (*batch_shape, *(space.shape or ())):
            if np.maximum.reduce(abs(action), axis=None) <= 1:  # quicker than `max`
                return action.astype(np.float64)
            if np.isfinite(action).all():
                return action.clip(-1, 1).astype(np.float64)
        raise UserError(f"actions must be finite and belong to {space}; got {np.array2string(action, threshold=6)}")

    def render(self) -> Any:
        return self.draw(self.state, self._wealth_so_far) if self.render_mode else None

    def draw(self, state: State, wealth_so_far: Sequence[float]) -> np.ndarray:
        """One account as height x width x RGB."""
        account = state.account
        shown = chart.largest_assets(account.weights)
        names = [*(self.market.tickers[asset] for asset in shown), "cash"]
        holdings = np.append(account.weights[shown], 1 - account.weights.sum()).round(DRAWN_DECIMALS) + 0.0
        agent = chart.Portfolio("agent", np.array(wealth_so_far) / wealth_so_far[0], holdings)
        title = f"{stamp(self.market.dates[state.day])}    {self.simulator.terms}"
        today = len(wealth_so_far) - 1
        n_days = max(self.episode_length, today) + 1
        return np.array(chart.draw_chart(title, [agent], names, today, n_days, tallest=abs(holdings).max()))

    def batched(self, n_envs: int) -> "MarketVecEnv":
        return MarketVecEnv(self, n_envs)


class MarketVecEnv(BatchedEnv):
    """Row i plays the episodes that a single env plays with seed + i."""

    settable = ("episode_length",)
    env: MarketEnv

    def __init__(self, env: MarketEnv, n_envs: int):
        super().__init__(env, n_envs)
        self.simulator = env.simulator
        self.state = self.simulator.start(np.full(n_envs, env.days.start))
        self._generators = self.np_random.spawn(n_envs)
        self._wealth_so_far: list[list[float]] = [[] for _ in range(n_envs)]

    def restart(self, rows: np.ndarray, seeds: Sequence[int | None] | None = None) -> None:
        if seeds is not None:
            self._generators = [seeding.np_random(seed)[0] for seed in seeds]
        first_days = np.array([self.env.draw_start(self._generators[row]) for row in rows])
        fresh = self.simulator.start(first_days)
        for values, fresh_values in zip(self.state.arrays(), fresh.arrays(), strict=True):
            values[rows] = fresh_values
        for row in rows:
            self._wealth_so_far[row] = [self.simulator.mandate.cash]

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Infos]:
        before = self.state
        self.state, settlement = self.simulator.step(before, self.env.checked_action(actions, (self.num_envs,)))
        rewards = self.simulator.reward(before, self.state)[:, 0]
        if self.render_mode:
            for history, wealth in zip(self._wealth_so_far, settlement.account.wealth[:, 0], strict=True):
                history.append(wealth)
        is_wiped_out = settlement.account.wealth[:, 0] <= 0
        return rewards, is_wiped_out, self.env.is_over(self.state), self.infos(before.day, settlement.credit)

    def infos(self, days: np.ndarray, credits: np.ndarray) -> Infos:
        return step_infos(days, credits)

    def observe(self, rows: np.ndarray | slice) -> Observation:
        return self.simulator.observe(self.state if isinstance(rows, slice) else self.state.rows(rows))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "state":
            return [self.state.rows(row) for row in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.env.draw(self.state.rows(row), self._wealth_so_far[row]) for row in range(self.num_envs)]
