"""What the agent sees of one game or of a batch. ``FlappyBirdEnv`` documents each choice."""

from typing import Literal, get_args

import numpy as np
from gymnasium import spaces

from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.physics import BIRD_HEIGHT, BIRD_WIDTH, BIRD_X, Ints, Rules, State

Observation = Literal["full", "distances", "position", "pixels"]
OBSERVATIONS = get_args(Observation)
N_FEATURES = {"full": 9, "distances": 2, "position": 1}
BOUND = 50  # No feature comes near it

# How many pixels, or pixels a frame, make one unit of each feature.
POSITION_UNIT = 100
DISTANCE_UNIT = 40
HEIGHT_UNIT = 20  # Small, because a few pixels of height decide a flap
SPEED_UNIT = 5
DROP_UNIT = 30
ENTRY_UNIT = 8
CLEARANCE_UNIT = 20
MAX_CLEARANCE = 1024  # More than the screen allows

IMAGE_SIZE = 64
# Grey levels. They add up where shapes overlap, the bird and its trail to white.
BIRD_GREY = 170
TRAIL_GREY = 85
PIPE_GREY = 128


def _fall(speed: np.ndarray | int, frames: np.ndarray) -> np.ndarray:
    """How far a bird at ``speed`` falls in some frames without flapping."""
    frames_speeding_up = np.minimum(frames, (physics.TOP_SPEED - speed) // physics.GRAVITY)
    frames_at_top_speed = frames - frames_speeding_up
    # Gravity adds 1 + 2 + ... + n pixels over n frames.
    gained = physics.GRAVITY * frames_speeding_up * (frames_speeding_up + 1) // 2
    return frames_speeding_up * speed + gained + frames_at_top_speed * physics.TOP_SPEED


def _squash(length: np.ndarray, unit: int) -> np.ndarray:
    """Map a length into (-2, 2): steeply around zero, where its sign decides, and level far from it."""
    return 2 * length / (unit + abs(length))


def _signed_range(lowest: int, highest: int) -> np.ndarray:
    """The whole numbers between two, each at its own index. Negative ones go last, as they index from the end."""
    return np.concatenate([np.arange(highest + 1), np.arange(lowest, 0)])


# A batch pays for each array operation, and a look-up is only one, so formulas are worked out here in advance.
# These tables are indexed by the pipe's x, which is never below EXIT_X.
_X = np.arange(physics.WIDTH + 1).clip(min=physics.EXIT_X)
_DISTANCE = (_X - BIRD_X) / DISTANCE_UNIT
_INSIDE_PIPE = (_X <= physics.ENTRY_X).astype(int)
_FRAMES_TO_EXIT = (_X - physics.EXIT_X) // physics.PIPE_SPEED
# From inside a pipe, the coming entry is the next pipe's.
_FRAMES_TO_ENTRY = (_X - physics.ENTRY_X + _INSIDE_PIPE * physics.PIPE_SPACING) // physics.PIPE_SPEED
# About 0 for most of the way, and rising to 3.5 over the pipe's last frames.
_NEAR_EXIT = 4 / (_FRAMES_TO_EXIT + 1) - 0.5
# Changes sign between the last frame before the pipe and the first inside it.
_NEAR_ENTRY = _squash(_X - physics.ENTRY_X - physics.PIPE_SPEED / 2, ENTRY_UNIT)
# `_fall` adds gravity on its first frame too, which a flap does not.
_FALL_TO_ENTRY_AFTER_FLAP = _fall(physics.FLAP_SPEED - physics.GRAVITY, _FRAMES_TO_ENTRY)

# Indexed by the bird's speed, and then the pipe's x.
_SPEEDS = _signed_range(physics.FLAP_SPEED, physics.TOP_SPEED)[:, None]
_FALL_TO_EXIT = _fall(_SPEEDS, _FRAMES_TO_EXIT)
_FALL_TO_ENTRY = _fall(_SPEEDS, _FRAMES_TO_ENTRY)

# Indexed by a length in pixels.
_CLEARANCE = _squash(_signed_range(-MAX_CLEARANCE, MAX_CLEARANCE), CLEARANCE_UNIT)


def observation_space(kind: Observation) -> spaces.Box:
    """The space of one game's observations of this kind."""
    if kind == "pixels":
        return spaces.Box(0, 255, (1, IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    return spaces.Box(-BOUND, BOUND, (N_FEATURES[kind],))


def observe(state: State[Ints], rules: Rules, kind: Observation) -> np.ndarray:
    """The observation of one game, or those of a batch with a row for each game."""
    if kind == "pixels":
        return _pixels(state, rules)
    return np.array(_features(state, rules, kind), dtype=np.float32).T


def _features(state: State[Ints], rules: Rules, kind: Observation) -> tuple[float | np.ndarray, ...]:
    middle = state.y + BIRD_HEIGHT // 2
    if kind == "position":
        return ((physics.GROUND / 2 - middle) / POSITION_UNIT,)

    x = state.x
    height = state.centre - middle
    if kind == "distances":
        return _DISTANCE[x], height / HEIGHT_UNIT

    _, next_centre = physics.next_pipe(state, rules)
    drop = next_centre - state.centre
    # How far the bird can fall before it is level with a lower lip: this pipe's, and the coming entry's.
    above_lip = height + rules.leeway
    above_coming_lip = above_lip + _INSIDE_PIPE[x] * drop
    above_coming_upper_lip = above_coming_lip - 2 * rules.leeway
    return (
        _DISTANCE[x],
        height / HEIGHT_UNIT,
        state.speed / SPEED_UNIT,
        drop / DROP_UNIT,
        # The rest follows from those four. It spares the network from learning parabolas to the pixel.
        _NEAR_EXIT[x],
        _NEAR_ENTRY[x],
        _CLEARANCE[above_lip - _FALL_TO_EXIT[state.speed, x]],
        _CLEARANCE[above_coming_lip - _FALL_TO_ENTRY[state.speed, x]],
        _CLEARANCE[above_coming_upper_lip - _FALL_TO_ENTRY_AFTER_FLAP[x]],
    )


def _pixels(state: State[Ints], rules: Rules) -> np.ndarray:
    """
    Silhouettes made from the state: a batch needs no pygame, and no redesign changes an agent's input.

    Each shape is a rectangle, and so the product of the rows and the columns that it covers.
    """
    bird_rows = _cover(state.y, BIRD_HEIGHT, physics.GROUND)
    trail_rows = _cover(state.y - state.speed, BIRD_HEIGHT, physics.GROUND)
    bird_columns = _cover(BIRD_X, BIRD_WIDTH, physics.WIDTH)
    image = (BIRD_GREY * bird_rows + TRAIL_GREY * trail_rows)[..., :, None] * bird_columns
    for x, centre in physics.visible_pipes(state, rules):
        pipe_rows = 1 - _cover(centre - rules.gap // 2, rules.gap, physics.GROUND)
        pipe_columns = _cover(x, physics.PIPE_WIDTH, physics.WIDTH)
        image += PIPE_GREY * pipe_rows[..., :, None] * pipe_columns[..., None, :]
    grey = image.clip(0, 255).round().astype(np.uint8)
    return grey[..., None, :, :]  # One channel


def _cover(start: Ints, length: int, extent: int) -> np.ndarray:
    """
    The share of each of the image's cells along an axis that a span covers, so that moves within a cell show.

    :param start: Where the span begins, in screen pixels
    :param length: The span's length
    :param extent: The screen's length along that axis
    """
    edges = np.linspace(0, extent, IMAGE_SIZE + 1, dtype=np.float32)
    covered_up_to_edge = (edges - np.asarray(start, dtype=np.float32)[..., None]).clip(0, length)
    return np.diff(covered_up_to_edge) * (IMAGE_SIZE / extent)
