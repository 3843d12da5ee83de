"""
The rules of Flappy Bird, in screen pixels with y pointing down.

Everything here is integer arithmetic without branches on the state, so the same code steps one game
held in Python numbers and a batch of games held in arrays.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

Ints = Any  # A Python int or bool for one game, an array of them for a batch

WIDTH, HEIGHT, GROUND, FPS = 288, 512, 404, 30
BIRD_X, BIRD_WIDTH, BIRD_HEIGHT = 57, 34, 24
START_Y, CEILING = 244, -48
GRAVITY, FLAP_SPEED, TOP_SPEED = 1, -9, 10
PIPE_WIDTH, PIPE_SPACING, PIPE_SPEED = 52, 144, 4
HIGHEST_CENTRE, CENTRE_STEP, N_CENTRES = 150, 10, 8
GAPS = {"easy": 160, "medium": 130, "hard": 100}
SCORE_X = 44  # Where a pipe is when its middle has gone by the bird's
ENTRY_X, EXIT_X = 88, 8  # Where it is on the first and the last frame on which the bird can touch it
GUST, GUST_ODDS, DRIFT = 4, 32, 8

# Park and Miller's generator. Unlike a NumPy generator, its state is one number that can live in the
# game's state, so a course is endless, costs no memory and is the same alone or in a batch.
MODULUS, MULTIPLIER = 2**31 - 1, 48271
INVERSE = pow(MULTIPLIER, -1, MODULUS)


@dataclass(frozen=True)
class Rules:
    gap: int
    stochastic: bool
    margin: int = 0  # Coming this close to a pipe's lip counts as touching it

    @cached_property
    def leeway(self) -> int:
        """How far the bird's middle can be from a gap's without touching."""
        return (self.gap - BIRD_HEIGHT) // 2


@dataclass(slots=True)
class State:
    course: Ints  # The random number of the first pipe that the bird has not cleared
    wind: Ints  # The random number of this frame
    x: Ints  # That pipe's left edge
    centre: Ints  # The middle of its gap
    y: Ints  # The bird's top edge
    speed: Ints
    score: Ints

    def __getitem__(self, rows: Any) -> "State":
        """Some of a batch's games."""
        return State(*(getattr(self, name)[rows] for name in self.__slots__))


def start(course: Ints, wind: Ints, rules: Rules) -> State:
    """A new game, from two random numbers between 0 and ``MODULUS``."""
    zero = 0 * course
    centre = gap_centre(course, WIDTH, rules)
    return State(course, wind, zero + WIDTH, centre, zero + START_Y, zero + FLAP_SPEED, zero)


def gap_centre(course: Ints, x: Ints, rules: Rules) -> Ints:
    """The middle of the gap in the pipe whose random number is ``course``, when it stands at ``x``."""
    centre = HIGHEST_CENTRE + CENTRE_STEP * (course * N_CENTRES // MODULUS)
    if rules.stochastic:
        # A triangle wave, a pixel every other frame, whose phase is the pipe's own.
        centre += abs((x // (2 * PIPE_SPEED) + course) % (4 * DRIFT) - 2 * DRIFT) - DRIFT
    return centre


def pipe(state: State, offset: int, rules: Rules) -> tuple[Ints, Ints]:
    """The left edge and gap centre of the pipe before (-1) or after (1) the state's own."""
    x = state.x + offset * PIPE_SPACING
    return x, gap_centre(state.course * (MULTIPLIER if offset > 0 else INVERSE) % MODULUS, x, rules)


def step(state: State, flap: Ints, rules: Rules) -> tuple[State, Ints, Ints]:
    """Play one frame. Returns the next state, whether a pipe was scored and whether the bird crashed."""
    speed = state.speed + GRAVITY * (state.speed < TOP_SPEED)
    speed += (flap & (state.y > CEILING)) * (FLAP_SPEED - speed)
    y, wind = state.y + speed, state.wind
    if rules.stochastic:
        wind = wind * MULTIPLIER % MODULUS
        draw = wind % GUST_ODDS
        y += GUST * (draw == 0) - GUST * (draw == 1)

    x = state.x - PIPE_SPEED
    cleared = x < EXIT_X
    x += cleared * PIPE_SPACING
    course = state.course * (1 + cleared * (MULTIPLIER - 1)) % MODULUS
    centre = gap_centre(course, x, rules)

    off_centre = abs(y + BIRD_HEIGHT // 2 - centre)
    hit_pipe = (x <= ENTRY_X) & (off_centre > rules.leeway - rules.margin)
    crashed = hit_pipe | (y >= GROUND - BIRD_HEIGHT)
    scored = x == SCORE_X
    return State(course, wind, x, centre, y, speed, state.score + scored), scored, crashed


def visible_pipes(state: State, rules: Rules) -> list[tuple[Ints, Ints]]:
    """The three pipes that can be on screen. Before the first is cleared, the one behind is far off it."""
    x, centre = pipe(state, -1, rules)
    none_behind = (state.score == 0) | ((state.score == 1) & (state.x <= SCORE_X))
    return [(x - 2 * WIDTH * none_behind, centre), (state.x, state.centre), pipe(state, 1, rules)]
