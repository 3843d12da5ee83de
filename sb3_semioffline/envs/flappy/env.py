"""Flappy Bird as a gymnasium env and as a batch, both over ``physics.step``."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field

from sb3_semioffline.envs.batched import BatchedEnv, Infos
from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.observations import Observation, observation_space, observe
from sb3_semioffline.envs.flappy.physics import Difficulty, Ints, Rules, State
from sb3_semioffline.settings import Count, NonNegative, checked

if TYPE_CHECKING:
    from sb3_semioffline.envs.flappy.drawing import Screen

LATE_FRAMES = 6
LATE_X = physics.EXIT_X + (LATE_FRAMES - 1) * physics.PIPE_SPEED  # Where a pipe is on the first of its last frames
NEAR_MISS = 8  # Pixels from a lip
MAX_MARGIN = 20


class FlappyBirdEnv(gym.Env):
    """
    Fly a bird through the gaps in an endless row of pipes.

    **Physics.** The usual game's. The screen is 288 x 512 pixels, with the ground at 404. The bird is
    34 x 24, at x = 57. It gains 1 pixel a frame of falling speed, up to 10, and a flap sets its speed to
    9 upwards. Pipes are 52 wide and 144 apart, and move 4 pixels a frame. A gap's centre takes one of
    eight heights, 10 apart. The course, gusts included, depends on the seed of ``reset`` alone.

    **Actions.** 0 does nothing and 1 flaps. A step is one frame, a 30th of a second.

    **Observations.** Each length is divided by a constant. The next pipe is the first not yet cleared.

    - ``full``: the distance to the next pipe, the bird's height above that gap's centre, its falling
      speed, and how far below that gap the following one lies. Five more numbers restate those: the
      nearness of the pipe's end and of its mouth, by how much a glide would clear the lower lip at that end
      and at the coming mouth, and by how much a flap would rise past the upper lip at that mouth
    - ``distances``: the first two of those
    - ``position``: the bird's height on the screen
    - ``pixels``: a 1 x 64 x 64 grey image of the pipes and the bird, with a trail that shows its speed

    **Reward.** 1 as the bird passes the middle of a pipe, less any penalties.
    ``info["score"]`` counts pipes, whatever the reward.

    **End.** Terminated when the bird touches a pipe or the ground; truncated at ``max_pipes``.

    :param observation: ``full``, ``distances``, ``position`` or ``pixels``
    :param difficulty: The gap: ``easy`` is 160 pixels, ``medium`` 130 and ``hard``, the usual game, 100
    :param stochastic: A gust moves the bird 4 pixels up or down on one frame in 16, and each gap drifts
        to and fro, up to 8 pixels from its place
    :param max_pipes: The score that ends an episode; ``None`` for no limit
    :param crash_penalty: For training: taken from the reward at a crash
    :param late_flap_penalty: For training: taken for a flap in a pipe's last six frames, after which the
        bird may be unable to fall to a much lower gap in time
    :param margin: For training: coming within this many pixels of a lip counts as touching it
    :param render_mode: ``human`` for a window, ``rgb_array`` for frames
    :param near_miss_penalty: For training: taken on each frame within 8 pixels of a lip, in full at the lip
        and less with distance. Unlike ``margin`` it ends nothing, so a bird that is blown close learns to recover
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": physics.FPS}  # noqa: RUF012
    observation_space: gym.spaces.Box
    state: State[int]

    @checked
    def __init__(
        self,
        observation: Observation = "full",
        difficulty: Difficulty = "hard",
        stochastic: bool = False,
        max_pipes: Count | None = None,
        crash_penalty: NonNegative = 0.0,
        late_flap_penalty: NonNegative = 0.0,
        margin: Annotated[NonNegative, Field(le=MAX_MARGIN)] = 0,
        render_mode: Literal["human", "rgb_array"] | None = None,
        near_miss_penalty: NonNegative = 0.0,
    ):
        self.observation = observation
        self.rules = Rules(physics.GAPS[difficulty], stochastic, margin)
        self.max_pipes = sys.maxsize if max_pipes is None else max_pipes
        self.crash_penalty = crash_penalty
        self.late_flap_penalty = late_flap_penalty
        self.near_miss_penalty = near_miss_penalty
        self.render_mode = render_mode
        self.observation_space = observation_space(observation)
        self.action_space = gym.spaces.Discrete(2)
        self._screen: Screen | None = None

    def batched(self, n_envs: int) -> "FlappyBirdBatch":
        """``n_envs`` games with this env's settings, as an SB3 ``VecEnv``."""
        return FlappyBirdBatch(self, n_envs)

    def transition(self, state: State[Ints], flap: Ints) -> tuple[State[Ints], float | np.ndarray, Ints, Ints]:
        """Play a frame of one game or of a batch. Returns the next state, the reward, terminated and truncated."""
        after, scored, crashed = physics.step(state, flap, self.rules)
        reward = scored - self.crash_penalty * crashed
        if self.late_flap_penalty:
            flapped_late = flap & (state.x <= LATE_X)
            reward -= self.late_flap_penalty * flapped_late
        if self.near_miss_penalty:
            off_centre = abs(after.y + physics.BIRD_HEIGHT // 2 - after.centre)
            from_lip = self.rules.leeway - off_centre
            nearness = np.clip(1 - from_lip / NEAR_MISS, 0, 1)
            inside_pipe = after.x <= physics.ENTRY_X
            reward -= self.near_miss_penalty * nearness * inside_pipe
        return after, reward, crashed, after.score >= self.max_pipes

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, int]]:
        super().reset(seed=seed)
        course, wind = _draw_numbers(self.np_random, 1)[0].tolist()
        self.state = physics.start(course, wind, self.rules)
        if self.render_mode == "human":
            self.render()
        return observe(self.state, self.rules, self.observation), {"score": 0}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, int]]:
        self.state, reward, terminated, truncated = self.transition(self.state, bool(action))
        if self.render_mode == "human":
            self.render()
        observation = observe(self.state, self.rules, self.observation)
        return observation, float(reward), bool(terminated), bool(truncated), {"score": self.state.score}

    def render(self) -> np.ndarray | None:
        return self.draw(self.state)

    def draw(self, state: State[int]) -> np.ndarray | None:
        """Show one game as ``render_mode`` says. Returns the frame if that is ``rgb_array``."""
        if self.render_mode is None:
            return None
        if self._screen is None:
            # Imported here, so that training does not wait for pygame.
            from sb3_semioffline.envs.flappy.drawing import Screen

            self._screen = Screen(self.rules, window=self.render_mode == "human")
        self._screen.draw(state)
        return self._screen.frame() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        if self._screen is not None:
            self._screen.close()
            self._screen = None


class FlappyBirdBatch(BatchedEnv):
    """
    Many games of ``FlappyBirdEnv`` at once. After ``seed(s)``, row i first plays the course of seed s + i.

    ``info["score"]`` is given on an episode's last step.

    :param env: The env whose settings the games share
    :param n_envs: The number of games
    """

    settable = ("max_pipes", "crash_penalty", "late_flap_penalty", "near_miss_penalty")
    env: FlappyBirdEnv

    def __init__(self, env: FlappyBirdEnv, n_envs: int):
        super().__init__(env, n_envs)
        # All three are empty until the first reset.
        self.state: State[np.ndarray] = State(*(np.zeros(n_envs, dtype=np.int64) for _ in State.__slots__))
        self._observations = observe(self.state, env.rules, env.observation)
        self._prepare_spare_games(_draw_numbers(self.np_random, 0))

    def _prepare_spare_games(self, numbers: np.ndarray) -> None:
        """Set up new games in advance. A few games end on most steps, and setting up hundreds costs no more."""
        courses, winds = numbers.T
        self._spare = physics.start(courses, winds, self.env.rules)
        self._spare_observations = observe(self._spare, self.env.rules, self.env.observation)
        self._n_spares_used = 0

    def restart(self, rows: np.ndarray, seeds: Sequence[int | None] | None = None) -> None:
        if seeds is not None:
            numbers = [_draw_numbers(np.random.default_rng(seed), 1) for seed in seeds]
            self._prepare_spare_games(np.concatenate(numbers))
            # The batch's generator has row 0's seed, so without a new one it would repeat that row's course.
            self.np_random = self.np_random.spawn(1)[0]
        elif self._n_spares_used + len(rows) > len(self._spare_observations):
            self._prepare_spare_games(_draw_numbers(self.np_random, 2 * self.num_envs))

        taken = slice(self._n_spares_used, self._n_spares_used + len(rows))
        self._n_spares_used = taken.stop
        for name in State.__slots__:
            getattr(self.state, name)[rows] = getattr(self._spare, name)[taken]
        self._observations[rows] = self._spare_observations[taken]

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Infos]:
        flap = np.asarray(actions, dtype=bool).reshape(self.num_envs)
        self.state, rewards, terminated, truncated = self.env.transition(self.state, flap)
        self._observations = observe(self.state, self.env.rules, self.env.observation)
        infos: Infos = [{} for _ in range(self.num_envs)]
        (ended,) = (terminated | truncated).nonzero()
        for row in ended.tolist():
            infos[row]["score"] = self.state.score.item(row)
        return np.asarray(rewards), terminated, truncated, infos

    def observe(self, rows: np.ndarray | slice) -> np.ndarray:
        return self._observations[rows].copy()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.env.draw(self.state.game(row)) for row in range(self.num_envs)]

    def render(self, mode: str | None = None) -> np.ndarray | None:
        if self.render_mode == "human":
            # SB3 leaves a window to each env, and these games share one: it shows the first.
            return self.env.draw(self.state.game(0))
        return super().render(mode)


def _draw_numbers(rng: np.random.Generator, n_games: int) -> np.ndarray:
    """A row for each game: the ``course`` and the ``wind`` that it starts with."""
    return rng.integers(1, physics.MODULUS, size=(n_games, 2))
