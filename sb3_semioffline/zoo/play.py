"""Playing Flappy Bird for `enjoy`: in a window, into a GIF, or unseen and fast."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch as th
from PIL import Image
from pydantic import Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import StackedObservations, VecEnv, VecFrameStack

from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.env import FlappyBirdEnv
from sb3_semioffline.envs.flappy.physics import FPS
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, Whole, checked
from sb3_semioffline.zoo.gif import check_gif_name, gif_frame, write_gif

if TYPE_CHECKING:
    from sb3_semioffline.envs.flappy.drawing import Screen

MAX_GIF_FRAMES = 20 * FPS
ENDING_FRAMES = FPS  # How long an episode's last frame stays up
# A good agent never crashes, and with no window there is nothing to close.
UNSEEN_MAX_PIPES = 1000


@checked
def play(
    model: BaseAlgorithm | None,
    env_kwargs: Mapping[str, object],
    *,
    frame_stack: Count = 1,
    label: str = "",
    seed: Annotated[Whole, Field(ge=0)] = 0,
    n_episodes: Count = 1,
    max_pipes: Count | None = None,
    render: bool = True,
    record: str | Path | None = None,
    human: bool = False,
) -> list[int]:
    """
    Play the courses of ``seed``, ``seed + 1``, ... and return the pipes passed on each.

    Closing the window ends the episode under way at its score so far, and skips the rest.

    :param model: The agent, or ``None`` with ``human``
    :param env_kwargs: ``FlappyBirdEnv``'s settings. A training ``margin`` is dropped: scores are the real game's
    :param frame_stack: How many of the latest observations the agent sees at once, as in its training
    :param label: Says on screen who is playing
    :param seed: The first course
    :param n_episodes: The number of courses
    :param max_pipes: Ends an episode. By default there is no limit in a window, and 1,000 without one
    :param render: Open a window. An agent that is recorded plays without one, so it needs no display
    :param record: A GIF to write, of the first 20 seconds at most
    :param human: The space bar flaps
    """
    if human and not render:
        raise UserError("--human needs the window; leave out --no-render")
    check_gif_name(record)
    window = human or (render and record is None)
    if max_pipes is None and not window:
        max_pipes = UNSEEN_MAX_PIPES
    settings: dict = {**env_kwargs, "max_pipes": max_pipes, "margin": 0, "render_mode": None}
    env = FlappyBirdEnv(**settings)
    seeds = range(seed, seed + n_episodes)

    if human:
        return _play_seen(None, env, seeds, window=True, label=label, record=record)
    if model is None:
        raise UserError("there is no one to play: give a model, or use --human")
    if window:
        return _play_seen(_Pilot(model, env, frame_stack), env, seeds, window=True, label=label, record=None)
    if record is not None:
        # Drawing stops when the GIF is full, so the scores come from playing the courses again, unseen.
        _play_seen(_Pilot(model, env, frame_stack), env, seeds, window=False, label=label, record=record)
    return _play_unseen(_Pilot(model, env, frame_stack), env, seeds)


class _Pilot:
    """A model that flies a batch of games. Refuses one that was trained on other observations."""

    def __init__(self, model: BaseAlgorithm, env: FlappyBirdEnv, frame_stack: int):
        shape = StackedObservations(1, frame_stack, env.observation_space).stacked_observation_space.shape
        if shape != model.observation_space.shape:
            raise UserError(
                f"the agent takes observations of shape {model.observation_space.shape}, but observation "
                f"{env.observation!r} with frame_stack {frame_stack} gives {shape}; use the settings of its training"
            )
        model.policy.set_training_mode(False)
        self.model = model
        self.frame_stack = frame_stack
        self._memory: tuple[np.ndarray, ...] | None = None  # A recurrent policy's

    @th.inference_mode()
    def decide(self, observations: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """
        :param observations: Each game's stacked observations
        :param starts: Whether each game has just begun
        :return: Each game's action, and its two Q-values if the model has them
        """
        # The networks are called directly: the checks in `predict` cost several times what a small one does.
        if hasattr(self.model, "q_net"):
            values = self.model.q_net(th.as_tensor(observations, device=self.model.device))
        elif hasattr(self.model, "quantile_net"):
            values = self.model.quantile_net(th.as_tensor(observations, device=self.model.device)).mean(dim=1)
        else:
            actions, self._memory = self.model.predict(observations, self._memory, starts, deterministic=True)
            return actions, None
        q_values = values.cpu().numpy()
        return q_values.argmax(axis=1), q_values


def _play_unseen(pilot: _Pilot, env: FlappyBirdEnv, seeds: range) -> list[int]:
    """Play all the courses as one batch, and return their scores."""
    batch: VecEnv = env.batched(len(seeds))
    if pilot.frame_stack > 1:
        batch = VecFrameStack(batch, pilot.frame_stack)
    batch.seed(seeds.start)
    observations = batch.reset()
    starts = np.ones(len(seeds), dtype=bool)
    scores: dict[int, int] = {}
    while len(scores) < len(seeds):
        assert isinstance(observations, np.ndarray)
        actions, _ = pilot.decide(observations, starts)
        observations, _, starts, infos = batch.step(actions)
        # A row whose game is over starts another, which does not count.
        (ended,) = starts.nonzero()
        for row in ended.tolist():
            scores.setdefault(row, infos[row]["score"])
    return [scores[row] for row in range(len(seeds))]


def _play_seen(
    pilot: _Pilot | None, env: FlappyBirdEnv, seeds: range, *, window: bool, label: str, record: str | Path | None
) -> list[int]:
    """Draw the courses in turn, and return the scores as far as they were drawn. With no pilot, a person plays."""
    # Imported here, so that unseen play does not wait for pygame.
    from sb3_semioffline.envs.flappy.drawing import Screen

    frames: list[Image.Image] = []
    palette = _palette(Screen(env.rules, label=label))
    with closing(Screen(env.rules, window, label)) as screen:
        show = _Show(pilot, env, screen)
        for _ in show.frames(seeds):
            if record is not None and len(frames) < MAX_GIF_FRAMES:
                frames.append(gif_frame(Image.fromarray(screen.frame()), palette))
            elif not window:
                break
    if record is not None:
        write_gif(record, frames, FPS)
    return show.scores


class _Show:
    """Games played one frame at a time on a screen, by a pilot or else by the viewer."""

    def __init__(self, pilot: _Pilot | None, env: FlappyBirdEnv, screen: "Screen"):
        self.pilot = pilot
        self.env = env
        self.screen = screen
        self.scores: list[int] = []
        self._space_pressed = False
        self._viewer_left = False

    def frames(self, seeds: range) -> Iterator[None]:
        """Play the courses until the viewer leaves, yielding whenever the screen holds a new frame."""
        for seed in seeds:
            for _ in self._episode(seed):
                yield
                if self._viewer_left:
                    return
                self._read_keys()

    def _read_keys(self) -> None:
        self._space_pressed, self._viewer_left = self.screen.read_keys()

    def _episode(self, seed: int) -> Iterator[None]:
        observation, _ = self.env.reset(seed=seed)
        self.scores.append(0)
        if self.pilot is None:
            self._wait_for_space_bar()
        frame_stack = 1 if self.pilot is None else self.pilot.frame_stack
        stack = StackedObservations[np.ndarray](1, frame_stack, self.env.observation_space)
        stacked = stack.reset(observation[None])

        first_frame = True
        crashed = finished = False
        while not (crashed or finished):
            flap, q_values = self._decide(stacked, first_frame)
            self.screen.draw(self.env.state, q_values)
            yield
            observation, _, crashed, finished, info = self.env.step(flap)
            stacked, _ = stack.update(observation[None], dones=np.array([False]), infos=[{}])
            self.scores[-1] = info["score"]
            first_frame = False

        for _ in range(ENDING_FRAMES):
            self.screen.draw(self.env.state, message="Crashed" if crashed else "Finished")
            yield

    def _wait_for_space_bar(self) -> None:
        self._space_pressed = False
        while not (self._space_pressed or self._viewer_left):
            self.screen.draw(self.env.state, message="Press the space bar to flap")
            self._read_keys()

    def _decide(self, stacked: np.ndarray, first_frame: bool) -> tuple[bool, list[float] | None]:
        """Whether to flap, and the two Q-values if there are any."""
        if self.pilot is None:
            return self._space_pressed, None
        actions, q_values = self.pilot.decide(stacked, np.array([first_frame]))
        return bool(actions[0]), None if q_values is None else q_values[0].tolist()


def _palette(screen: "Screen") -> Image.Image:
    """The colours of a frame that has all of them: pipes in view, and a full and a partial bar."""
    state = physics.start(course=1, wind=1, rules=screen.rules)
    screen.draw(replace(state, x=100), q_values=(0, -1))
    return gif_frame(Image.fromarray(screen.frame()), None)
