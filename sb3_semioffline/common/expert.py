"""The paper's expert, which knows tomorrow's best stock."""

from collections.abc import Callable

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_semioffline.envs.market_env import step_infos
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator, action_for
from sb3_semioffline.simulation.simulator import State


def expert_picks(simulator: PortfolioSimulator, days: np.ndarray) -> np.ndarray:
    """For each day, the asset that gains most from its fill to the next fill. It looks two days ahead."""
    tradable, fill = simulator.market.tradable, days + simulator.fill_delay
    gain = simulator.fill_prices[fill + 1] / simulator.fill_prices[fill]
    return np.where(tradable[days] & tradable[fill] & tradable[fill + 1], gain, 0).argmax(1)


def expert_actions(simulator: PortfolioSimulator, state: State) -> np.ndarray:
    """Buy the day's pick, and sell whatever else is held."""
    chosen = np.arange(len(simulator.market.tickers)) == expert_picks(simulator, state.day)[:, None]
    if simulator.settings.action == "shares":
        return np.where(chosen, 1.0, -np.sign(state.account.shares))
    return action_for(chosen)


def record(buffer: ReplayBuffer, simulator: PortfolioSimulator, span: range, choose: Callable = expert_actions) -> None:
    """Store one pass over the span, a stretch of it for each of the buffer's envs."""
    days = span[:-2]  # so that the expert's last sale still falls within the span
    steps = -(-len(days) // buffer.n_envs)
    state = simulator.start(np.linspace(days.start, days.stop - steps, buffer.n_envs).round().astype(int))
    for _ in range(steps):
        action = choose(simulator, state)
        after, settlement = simulator.step(state, action)
        reward, done = (
            simulator.reward(state.account, after.account)[:, 0],
            np.zeros(buffer.n_envs, dtype=bool),
        )
        infos = step_infos(state.day, settlement.credit)
        buffer.add(simulator.observe(state), simulator.observe(after), action, reward, done, infos)  # type: ignore[arg-type]
        state = after
