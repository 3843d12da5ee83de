"""The paper's expert, which knows tomorrow's best stock."""

import math
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_semioffline.common.env_access import TrainingMarket
from sb3_semioffline.envs.market_env import step_infos
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator, action_for
from sb3_semioffline.simulation.simulator import State


def expert_days(simulator: PortfolioSimulator, span: range) -> range:
    """The days of a span on which the expert can decide without looking past its end."""
    # It sells at the next decision, and that order fills by the close after.
    return span[: -(simulator.schedule.most_bars + 1)]


def expert_picks(simulator: PortfolioSimulator, days: np.ndarray) -> np.ndarray:
    """For each of the days, the number of the asset that gains most from its fill to the next fill."""
    broker = simulator.broker
    bought = days + broker.fill_delay
    sold = simulator.schedule.next_day(days) + broker.fill_delay
    tradable = simulator.market.tradable
    can_trade = simulator.market.active[days] & tradable[days] & tradable[bought] & tradable[sold]
    growth = broker.fill_prices[sold] / broker.fill_prices[bought]
    return np.where(can_trade, growth, 0).argmax(1)


def expert_actions(simulator: PortfolioSimulator, state: State) -> np.ndarray:
    """For a batch of accounts, the actions that buy the day's pick and sell whatever else is held."""
    assets = np.arange(len(simulator.market.tickers))
    is_pick = assets == expert_picks(simulator, state.day)[:, None]
    if simulator.settings.action == "weights":
        return action_for(is_pick)
    sell_if_held = -np.sign(state.account.shares)
    return np.where(is_pick, 1.0, sell_if_held)


def random_actions(simulator: PortfolioSimulator, state: State) -> np.ndarray:
    """Uniformly random actions for a batch of accounts."""
    return np.random.uniform(-1, 1, (len(state.day), *simulator.action_space.shape))


def record_pass(
    buffer: ReplayBuffer, market: TrainingMarket, choose: Callable[[PortfolioSimulator, State], np.ndarray]
) -> None:
    """
    Store one pass over the training days, a stretch of it for each of the buffer's envs.

    :param choose: Gives the actions, as ``expert_actions`` does
    """
    simulator = market.simulator
    days = expert_days(simulator, market.days)
    stretch = math.ceil(len(days) / buffer.n_envs)
    first_days = np.linspace(days.start, days.stop - stretch, buffer.n_envs).round().astype(int)
    never_done = np.zeros(buffer.n_envs, dtype=bool)

    state = simulator.start(first_days)
    while state.day.max() < days.stop:
        action = choose(simulator, state)
        after, settlement = simulator.step(state, action)
        reward = simulator.reward(state, after)[:, 0]
        infos = step_infos(state.day, settlement.credit)
        buffer.add(simulator.observe(state), simulator.observe(after), action, reward, never_done, infos)  # type: ignore[arg-type]
        state = after
