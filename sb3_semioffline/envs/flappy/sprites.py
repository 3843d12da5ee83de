"""The pictures of Flappy Bird, drawn once from plain shapes. Boxes are (left, top, width, height), in pixels."""

import numpy as np

from sb3_semioffline.envs.flappy.physics import GROUND, HEIGHT, PIPE_WIDTH, WIDTH
from sb3_semioffline.envs.window import pygame

INK = (58, 44, 56)
WHITE = (255, 255, 255)
GREY = (176, 160, 120)
GOLD = (252, 208, 60)
CREAM = (255, 240, 184)
ORANGE = (240, 112, 56)
ZENITH_BLUE = (72, 168, 224)
HORIZON_BLUE = (200, 236, 240)
CLOUD_WHITE = (244, 250, 255)
FAR_GREEN = (156, 208, 196)
NEAR_GREEN = (116, 192, 140)
GRASS_GREEN = (152, 220, 88)
STRIPE_GREEN = (104, 180, 56)
PIPE_GREEN = (120, 192, 64)
PIPE_LIGHT = (184, 232, 112)
PIPE_SHADOW = (80, 144, 48)
SAND = (228, 212, 152)

OUTLINE = 2
SKY_BAND = 16  # The sky fades in bands of this height, so that a GIF needs few colours
CLOUD_CENTRES = ((44, 96), (214, 150), (120, 262))
CLOUD_PUFFS = ((-22, 5, 11), (-6, -3, 17), (14, 2, 14), (28, 7, 9))  # Right of the centre, below it, and radius
HILLS_HEIGHT = 110
HILL_RANGES = ((FAR_GREEN, 34, 2), (NEAR_GREEN, 72, 3))  # Colour, the ridge's mean y, and the number of hills
HILL_SWELL = 14
GRASS_HEIGHT = 14
STRIPE_SPACING = 24
STRIPE_CORNERS = ((8, 0), (19, 0), (11, 13), (0, 13))
LIP_HEIGHT = 24
LIP_OVERHANG = 2
PIPE_SHADES = ((0, PIPE_GREEN), (7, PIPE_LIGHT), (15, PIPE_GREEN), (37, PIPE_SHADOW))  # Each from its x rightwards
BIRD_SIZE = (38, 28)
BIRD_OUTLINE = 1.5
ZOOM = 4  # The bird is drawn large and shrunk, which smooths its edges


def sky() -> pygame.Surface:
    """The whole screen's background."""
    surface = pygame.Surface((WIDTH, HEIGHT))
    for y in range(0, GROUND, SKY_BAND):
        colour = pygame.Color(ZENITH_BLUE).lerp(HORIZON_BLUE, y / GROUND)
        surface.fill(colour, (0, y, WIDTH, SKY_BAND))
    for x, y in CLOUD_CENTRES:
        for right, down, radius in CLOUD_PUFFS:
            pygame.draw.aacircle(surface, CLOUD_WHITE, (x + right, y + down), radius)
    return surface


def hills() -> pygame.Surface:
    """A strip as wide as the screen, whose two ends meet."""
    surface = pygame.Surface((WIDTH, HILLS_HEIGHT), pygame.SRCALPHA)
    x = np.arange(WIDTH + 1)
    angle = 2 * np.pi * x / WIDTH
    for colour, mean_y, n_hills in HILL_RANGES:
        # A second, quicker wave makes the hills uneven. Both have whole periods, so the ends meet.
        swell = HILL_SWELL * np.sin(n_hills * angle)
        ripple = HILL_SWELL / 2 * np.sin((2 * n_hills + 1) * angle + n_hills)
        ridge = np.column_stack([x, mean_y + swell + ripple]).tolist()
        pygame.draw.polygon(surface, colour, [(0, HILLS_HEIGHT), *ridge, (WIDTH, HILLS_HEIGHT)])
    return surface


def ground() -> pygame.Surface:
    """A strip of striped grass over sand, as wide as the screen, whose two ends meet."""
    surface = pygame.Surface((WIDTH, HEIGHT - GROUND))
    surface.fill(SAND)
    surface.fill(GRASS_GREEN, (0, 0, WIDTH, GRASS_HEIGHT))
    for left in range(-STRIPE_SPACING, WIDTH, STRIPE_SPACING):
        pygame.draw.polygon(surface, STRIPE_GREEN, [(left + x, y) for x, y in STRIPE_CORNERS])
    surface.fill(INK, (0, 0, WIDTH, OUTLINE))
    grass_shadow = (0, GRASS_HEIGHT, WIDTH, 3)
    surface.fill(GREY, grass_shadow)
    return surface


def lower_pipe() -> pygame.Surface:
    """A shaft, under a lip as wide as the box that the bird can hit."""
    surface = pygame.Surface((PIPE_WIDTH, GROUND), pygame.SRCALPHA)
    shaft = pygame.Rect(LIP_OVERHANG, 0, PIPE_WIDTH - 2 * LIP_OVERHANG, GROUND)
    lip = pygame.Rect(0, 0, PIPE_WIDTH, LIP_HEIGHT)
    for part in (shaft, lip):
        for start, colour in PIPE_SHADES:
            surface.fill(colour, (part.x + start, part.y, part.width - start, part.height))
        pygame.draw.rect(surface, INK, part, OUTLINE)
    return surface


def bird(wing_drop: int) -> pygame.Surface:
    """The bird, with its wing ``wing_drop`` pixels below level."""
    width, height = BIRD_SIZE
    surface = pygame.Surface((width * ZOOM, height * ZOOM), pygame.SRCALPHA)
    surface.fill((*INK, 0))  # Clear, in the colour that the outline blends into when it is shrunk
    body = (GOLD, (3, 2, 30, 24))
    eye = (WHITE, (20, 4, 12, 12))
    pupil = (INK, (25.5, 7.5, 4, 5))
    beak = (ORANGE, (23, 15, 14, 8))
    wing = (CREAM, (1, 10 + wing_drop, 16, 10))
    inset = -2 * BIRD_OUTLINE * ZOOM
    for colour, box in (body, eye, pupil, beak, wing):
        oval = pygame.Rect([ZOOM * length for length in box])
        pygame.draw.ellipse(surface, INK, oval)
        pygame.draw.ellipse(surface, colour, oval.inflate(inset, inset))
    return pygame.transform.smoothscale_by(surface, 1 / ZOOM)
