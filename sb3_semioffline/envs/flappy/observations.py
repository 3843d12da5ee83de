"""What the agent sees of one game or of a batch. ``FlappyBirdEnv`` documents each choice."""

import numpy as np
from gymnasium import spaces

from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.physics import BIRD_HEIGHT, BIRD_WIDTH, BIRD_X, Ints, Rules, State

SIZES = {"full": 9, "distances": 2, "position": 1}
OBSERVATIONS = (*SIZES, "pixels")
IMAGE_SIZE = 64
BOUND = 50  # No feature comes near it


def _fall(speed: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """How far a bird falls in some frames without flapping."""
    speeding_up = np.minimum(frames, (physics.TOP_SPEED - speed) // physics.GRAVITY)
    gained = physics.GRAVITY * speeding_up * (speeding_up + 1) // 2
    return speeding_up * speed + gained + (frames - speeding_up) * physics.TOP_SPEED


def _squash(length: np.ndarray, scale: int) -> np.ndarray:
    """Steep around zero, where the sign decides, and level far from it."""
    return 2 * length / (scale + abs(length))


# Tables by the pipe's x, the bird's speed or a length: a batch pays by the operation, and a look-up is one.
# Negative speeds and lengths index from the end.
_X = np.arange(physics.WIDTH + 1).clip(physics.EXIT_X)
_SPEED = np.r_[: physics.TOP_SPEED + 1, physics.FLAP_SPEED : 0][:, None]
_INSIDE = (_X <= physics.ENTRY_X).astype(int)
_TO_EXIT = (_X - physics.EXIT_X) // physics.PIPE_SPEED
_TO_ENTRY = (_X - physics.ENTRY_X + _INSIDE * physics.PIPE_SPACING) // physics.PIPE_SPEED
_DISTANCE = (_X - BIRD_X) / 40
_NEAR_EXIT = 4 / (_TO_EXIT + 1) - 0.5
_NEAR_ENTRY = _squash(_X - physics.ENTRY_X - physics.PIPE_SPEED / 2, 8)
_GLIDE_TO_EXIT, _GLIDE_TO_ENTRY = _fall(_SPEED, _TO_EXIT), _fall(_SPEED, _TO_ENTRY)
_FLAP_TO_ENTRY = _fall(np.array(physics.FLAP_SPEED - physics.GRAVITY), _TO_ENTRY)
_CLEARANCE = _squash(np.r_[:1024, -1024:0], 20)


def observation_space(kind: str) -> spaces.Box:
    if kind == "pixels":
        return spaces.Box(0, 255, (1, IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    return spaces.Box(-BOUND, BOUND, (SIZES[kind],))


def observe(state: State, rules: Rules, kind: str) -> np.ndarray:
    if kind == "pixels":
        return pixels(state, rules)
    return np.array(features(state, rules, kind), dtype=np.float32).T


def features(state: State, rules: Rules, kind: str) -> tuple[Ints, ...]:
    x, speed, middle = state.x, state.speed, state.y + BIRD_HEIGHT // 2
    if kind == "position":
        return ((physics.GROUND / 2 - middle) / 100,)
    height = state.centre - middle
    distances = (_DISTANCE[x], height / 20)  # A few pixels of height decide a flap, so it is magnified
    if kind == "distances":
        return distances

    drop = physics.pipe(state, 1, rules)[1] - state.centre
    above_lip = height + rules.leeway
    above_coming_lip = above_lip + _INSIDE[x] * drop
    return (
        *distances,
        speed / 5,
        drop / 30,
        # The rest follows from those four. It spares the network from learning parabolas to the pixel.
        _NEAR_EXIT[x],
        _NEAR_ENTRY[x],
        _CLEARANCE[above_lip - _GLIDE_TO_EXIT[speed, x]],
        _CLEARANCE[above_coming_lip - _GLIDE_TO_ENTRY[speed, x]],
        _CLEARANCE[above_coming_lip - 2 * rules.leeway - _FLAP_TO_ENTRY[x]],
    )


def pixels(state: State, rules: Rules) -> np.ndarray:
    """Silhouettes made from the state: a batch needs no pygame, and no redesign changes an agent's input."""
    bird_columns = _cover(BIRD_X, BIRD_WIDTH, physics.WIDTH)
    bird, trail = (_cover(y, BIRD_HEIGHT, physics.GROUND) for y in (state.y, state.y - state.speed))
    image = (170 * bird + 85 * trail)[..., :, None] * bird_columns
    for x, centre in physics.visible_pipes(state, rules):
        solid = 1 - _cover(centre - rules.gap // 2, rules.gap, physics.GROUND)
        image += 128 * solid[..., :, None] * _cover(x, physics.PIPE_WIDTH, physics.WIDTH)[..., None, :]
    return image.clip(0, 255).round().astype(np.uint8)[..., None, :, :]


def _cover(start: Ints, length: int, extent: int) -> np.ndarray:
    """The share of each cell along an axis that a span covers, so that moves within a cell still show."""
    edges = np.linspace(0, extent, IMAGE_SIZE + 1, dtype=np.float32)
    covered = (edges - np.asarray(start, dtype=np.float32)[..., None]).clip(0, length)
    return np.diff(covered) * (IMAGE_SIZE / extent)
