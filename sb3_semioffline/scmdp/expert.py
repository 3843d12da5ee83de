"""The paper's expert, which knows tomorrow's best stock."""

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_semioffline.envs.portfolio import PortfolioSimulator, action_for
from sb3_semioffline.errors import UserError
from sb3_semioffline.scmdp.buffer import simulator_of


def expert_picks(env: VecEnv | None) -> tuple[PortfolioSimulator, np.ndarray, np.ndarray]:
    """The simulator, the training days, and for each the asset that gains most from its fill to the next."""
    simulator = simulator_of(env)
    if env is None or simulator is None or env.get_attr("span", 0)[0] != "train":
        raise UserError("the expert sees the future, so it runs only on the training span of a portfolio env")
    market, span = simulator.market, env.get_attr("days", 0)[0]
    days = np.arange(span.start, span.stop - 2)  # the last sale still falls on a training day
    fill = days + simulator.fill_delay
    gain = simulator.fill_prices[fill + 1] / simulator.fill_prices[fill]
    possible = market.tradable[days] & market.tradable[fill] & market.tradable[fill + 1]
    return simulator, days, np.where(possible, gain, 0).argmax(1)


def expert_action(simulator: PortfolioSimulator, picks: np.ndarray) -> np.ndarray:
    """Buy each pick, and sell everything else."""
    chosen = np.eye(len(simulator.market.tickers))[picks]
    return 2 * chosen - 1 if simulator.action == "shares" else action_for(chosen)


def fill_with_expert(buffer: ReplayBuffer, env: VecEnv | None) -> None:
    """Store the expert's trades over the training days, one stretch of them in each of the buffer's envs."""
    simulator, days, picks = expert_picks(env)
    steps = -(-len(days) // buffer.n_envs)
    state = simulator.start(days[np.linspace(0, len(days) - steps, buffer.n_envs).round().astype(int)])
    for _ in range(steps):
        action = expert_action(simulator, picks[state.day - days[0]])
        after, settlement = simulator.step(state, action)
        reward = simulator.reward(state.account, after.account)[:, 0]
        infos = [{"day": day, "credit": credit} for day, credit in zip(state.day, settlement.credit, strict=True)]
        done = np.zeros(buffer.n_envs, dtype=bool)
        buffer.add(simulator.observe(state), simulator.observe(after), action, reward, done, infos)  # type: ignore[arg-type]
        state = after
