"""Playing Flappy Bird for `enjoy`: in a window, into a GIF, or unseen and fast."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from PIL import Image
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_semioffline.envs.batched import make_env, make_vec_env
from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.env import FlappyBirdEnv
from sb3_semioffline.envs.flappy.physics import FPS
from sb3_semioffline.errors import UserError, check_range
from sb3_semioffline.zoo.gif import check_gif_name, gif_frame, write_gif

if TYPE_CHECKING:
    from sb3_semioffline.envs.flappy.drawing import Screen

MAX_GIF_FRAMES = 20 * FPS
# A good agent never crashes, and with no window there is nothing to close.
UNSEEN_MAX_PIPES = 1000


def play(
    model: BaseAlgorithm | None,
    env_kwargs: dict[str, Any],
    *,
    label: str = "",
    seed: int = 0,
    n_episodes: int = 1,
    max_pipes: int | None = None,
    render: bool = True,
    record: str | Path | None = None,
    human: bool = False,
) -> list[int]:
    """
    Play the courses of ``seed``, ``seed + 1``, ... and return the pipes passed on each.

    Closing the window ends the episode under way at its score so far, and skips the rest.

    :param model: The agent, or ``None`` with ``human``
    :param env_kwargs: ``FlappyBirdEnv``'s settings. A training ``margin`` is dropped: scores are the real game's
    :param label: Says on screen who is playing
    :param max_pipes: Ends an episode. By default there is no limit in a window, and 1,000 without one
    :param render: Open a window. An agent that is recorded plays without one, so it needs no display
    :param record: A GIF to write, of the first 20 seconds at most
    :param human: The space bar flaps
    """
    check_range("seed", seed, 0)
    check_range("n_episodes", n_episodes, 1)
    if human and not render:
        raise UserError("--human needs the window; leave out --no-render")
    check_gif_name(record)
    if model is None and not human:
        raise UserError("there is no one to play: give a model, or use --human")
    window = human or (render and record is None)
    if max_pipes is None and not window:
        max_pipes = UNSEEN_MAX_PIPES
    env_kwargs = env_kwargs | {"max_pipes": max_pipes, "margin": 0, "render_mode": None}
    agent = None if human else model
    if agent is not None:
        agent.policy.set_training_mode(False)

    scores: list[int] = []
    if window or record is not None:
        from sb3_semioffline.envs.flappy.drawing import Screen

        env = make_env("FlappyBird-v0", **env_kwargs)
        frames: list[Image.Image] = []
        palette = _palette(Screen(env.rules, label=label))
        with closing(Screen(env.rules, window, label)) as screen:
            for _ in _show(agent, env, screen, range(seed, seed + n_episodes), scores):
                if record is not None and len(frames) < MAX_GIF_FRAMES:
                    frames.append(gif_frame(Image.fromarray(screen.frame()), palette))
                elif not window:
                    break
        if record is not None:
            write_gif(record, frames, FPS)
    if agent is None or window:
        return scores
    return _play_unseen(agent, env_kwargs, seed, n_episodes)


def _show(
    agent: BaseAlgorithm | None, env: FlappyBirdEnv, screen: "Screen", seeds: range, scores: list[int]
) -> Iterator[None]:
    """Draw the episodes, yielding after each frame of play, and fill in ``scores`` as they go."""
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        scores.append(0)
        pressed = leave = over = False
        while agent is None and not (pressed or leave):
            screen.draw(env.state, message="Press the space bar to flap")
            pressed, leave = screen.read_keys()
        while not over:
            flap, q_values = (pressed, None) if agent is None else _decide(agent, observation)
            screen.draw(env.state, q_values)
            yield
            if leave:
                return
            observation, _, crashed, finished, info = env.step(flap)
            scores[-1], over = info["score"], crashed or finished
            pressed, leave = screen.read_keys()
        for _ in range(FPS):
            screen.draw(env.state, message="Crashed" if crashed else "Finished")
            yield
            if leave or screen.read_keys()[1]:
                return


@th.inference_mode()
def _decide(agent: BaseAlgorithm, observation: np.ndarray) -> tuple[bool, list[float] | None]:
    """Whether to flap, and the two Q-values if the agent has them."""
    policy, batch = agent.policy, th.as_tensor(observation[None], device=agent.device)
    flap = bool(policy._predict(batch, deterministic=True))
    if hasattr(agent, "q_net"):
        return flap, agent.q_net(batch)[0].tolist()
    if hasattr(agent, "quantile_net"):
        return flap, agent.quantile_net(batch)[0].mean(dim=0).tolist()
    return flap, None


@th.inference_mode()
def _play_unseen(agent: BaseAlgorithm, env_kwargs: dict[str, Any], seed: int, n_episodes: int) -> list[int]:
    batch = make_vec_env("FlappyBird-v0", n_episodes, seed, **env_kwargs)
    observations = batch.reset()
    scores: dict[int, int] = {}
    while len(scores) < n_episodes:
        # The checks and mode switches of `predict` cost several times what this small network does.
        flaps = agent.policy._predict(th.as_tensor(observations, device=agent.device), deterministic=True)
        observations, _, dones, infos = batch.step(flaps.cpu().numpy())
        for row in dones.nonzero()[0].tolist():
            scores.setdefault(row, infos[row]["score"])
    return [scores[row] for row in range(n_episodes)]


def _palette(screen: "Screen") -> Image.Image:
    """The colours of a busy frame."""
    screen.draw(replace(physics.start(1, 1, screen.rules), x=100), q_values=(0, -1))
    return gif_frame(Image.fromarray(screen.frame()), None)
