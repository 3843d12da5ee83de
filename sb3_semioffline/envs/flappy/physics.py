"""
The rules of Flappy Bird, in screen pixels with y pointing down.

The same code steps one game held in Python numbers and a batch of games held in arrays. So it never
branches on the state: where one game would say ``if condition: y += change``, it says
``y += condition * change``, in which a condition counts as 1 or 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypeVar

import numpy as np

# A Python int or bool for one game, an array of them for a batch.
Ints = TypeVar("Ints", int, np.ndarray)
Difficulty = Literal["easy", "medium", "hard"]

WIDTH = 288
HEIGHT = 512
GROUND = 404
FPS = 30

BIRD_X = 57
BIRD_WIDTH = 34
BIRD_HEIGHT = 24
START_Y = 244
CEILING = -48  # Above this, off the screen, a flap does nothing
GRAVITY = 1
FLAP_SPEED = -9
TOP_SPEED = 10

PIPE_WIDTH = 52
PIPE_SPACING = 144
PIPE_SPEED = 4
GAPS: dict[Difficulty, int] = {"easy": 160, "medium": 130, "hard": 100}
# A gap's centre takes one of a few evenly spaced heights.
N_CENTRES = 8
HIGHEST_CENTRE = 150
CENTRE_STEP = 10

# Where a pipe's left edge is as it goes by the bird.
ENTRY_X = 88  # On the first frame on which the bird can touch it
SCORE_X = 44  # When its middle has passed the bird's
EXIT_X = 8  # On the last frame on which the bird can touch it

# The stochastic game.
GUST = 4  # How far a gust moves the bird
GUST_ODDS = 32  # One frame in this many has a gust downwards, and one upwards
DRIFT = 8  # How far a gap strays from its place
DRIFT_FRAMES = 2  # The frames that it takes to stray one pixel

# Park and Miller's generator. Unlike a NumPy generator, its state is one number that can live in the
# game's state, so a course is endless, costs no memory and is the same alone or in a batch.
MODULUS = 2**31 - 1
MULTIPLIER = 48271  # Gives the next random number
INVERSE = pow(MULTIPLIER, -1, MODULUS)  # Gives the previous one


@dataclass(frozen=True)
class Rules:
    """What the env's settings change about the game."""

    gap: int
    stochastic: bool
    margin: float = 0  # Coming this close to a pipe's lip counts as touching it

    @cached_property
    def leeway(self) -> int:
        """How far the bird's middle can be from a gap's without touching."""
        return (self.gap - BIRD_HEIGHT) // 2


@dataclass(slots=True)
class State(Generic[Ints]):
    """One frame of a game, or of a batch of games. Its pipe is the first that the bird has not cleared."""

    course: Ints  # The pipe's random number, from which those of all other pipes follow
    wind: Ints  # This frame's random number
    x: Ints  # The pipe's left edge
    centre: Ints  # The middle of its gap
    y: Ints  # The bird's top edge
    speed: Ints  # The bird's, downwards
    score: Ints

    def game(self: "State[np.ndarray]", row: int) -> "State[int]":
        """One of a batch's games."""
        return State(*(getattr(self, name).item(row) for name in self.__slots__))


def start(course: Ints, wind: Ints, rules: Rules) -> State[Ints]:
    """A new game, from two random numbers between 0 and ``MODULUS``."""
    zeros = 0 * course  # One for each game
    return State(
        course=course,
        wind=wind,
        x=zeros + WIDTH,
        centre=gap_centre(course, WIDTH, rules),
        y=zeros + START_Y,
        speed=zeros + FLAP_SPEED,
        score=zeros,
    )


def gap_centre(course: Ints, x: Ints | int, rules: Rules) -> Ints:
    """The middle of the gap in the pipe whose random number is ``course``, when it stands at ``x``."""
    level = course * N_CENTRES // MODULUS
    centre = HIGHEST_CENTRE + CENTRE_STEP * level
    if rules.stochastic:
        # A triangle wave from +DRIFT to -DRIFT and back. Its clock is the pipe's position, and the
        # pipe's random number says where in the wave it starts.
        phase = (x // (DRIFT_FRAMES * PIPE_SPEED) + course) % (4 * DRIFT)
        centre += abs(phase - 2 * DRIFT) - DRIFT
    return centre


def next_pipe(state: State[Ints], rules: Rules) -> tuple[Ints, Ints]:
    """The left edge and gap centre of the pipe after the state's own."""
    x = state.x + PIPE_SPACING
    return x, gap_centre(state.course * MULTIPLIER % MODULUS, x, rules)


def previous_pipe(state: State[Ints], rules: Rules) -> tuple[Ints, Ints]:
    """The left edge and gap centre of the pipe before the state's own. The first pipe's is far off the screen."""
    x = state.x - PIPE_SPACING
    centre = gap_centre(state.course * INVERSE % MODULUS, x, rules)
    at_first_pipe = pipes_cleared(state) == 0
    return x - at_first_pipe * 2 * WIDTH, centre


def visible_pipes(state: State[Ints], rules: Rules) -> list[tuple[Ints, Ints]]:
    """The left edge and gap centre of each of the three pipes that can be on screen."""
    return [previous_pipe(state, rules), (state.x, state.centre), next_pipe(state, rules)]


def pipes_cleared(state: State[Ints]) -> Ints:
    """How many pipes are wholly behind the bird. The score counts a pipe sooner, at its middle."""
    own_pipe_scored = state.x <= SCORE_X
    return state.score - own_pipe_scored


def step(state: State[Ints], flap: Ints, rules: Rules) -> tuple[State[Ints], Ints, Ints]:
    """
    Play one frame.

    :param state: The frame before, which is left as it is
    :param flap: Whether the bird flaps
    :return: The next state, whether a pipe was scored, and whether the bird crashed
    """
    speed = state.speed + GRAVITY * (state.speed < TOP_SPEED)
    flaps = flap & (state.y > CEILING)
    speed += flaps * (FLAP_SPEED - speed)  # A flap sets the speed, whatever it was
    y = state.y + speed

    wind = state.wind
    if rules.stochastic:
        wind = wind * MULTIPLIER % MODULUS
        roll = wind % GUST_ODDS
        y += GUST * (roll == 0) - GUST * (roll == 1)

    # Once the pipe is cleared, the state moves on to the next one, and to the next random number.
    x = state.x - PIPE_SPEED
    cleared = x < EXIT_X
    x += cleared * PIPE_SPACING
    multiplier = 1 + cleared * (MULTIPLIER - 1)
    course = state.course * multiplier % MODULUS
    centre = gap_centre(course, x, rules)

    off_centre = abs(y + BIRD_HEIGHT // 2 - centre)
    hit_pipe = (x <= ENTRY_X) & (off_centre > rules.leeway - rules.margin)
    hit_ground = y >= GROUND - BIRD_HEIGHT
    scored = x == SCORE_X
    return State(course, wind, x, centre, y, speed, state.score + scored), scored, hit_pipe | hit_ground
