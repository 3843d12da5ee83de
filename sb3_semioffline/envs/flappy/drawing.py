"""Drawing a frame of Flappy Bird with pygame."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from sb3_semioffline.envs.flappy import physics, sprites
from sb3_semioffline.envs.flappy.physics import GROUND, HEIGHT, WIDTH, Rules, State
from sb3_semioffline.envs.flappy.sprites import GREY, INK, ORANGE, WHITE
from sb3_semioffline.envs.window import Keys, open_window, pygame, read_keys

HILLS_SLOWNESS = 4  # The hills pass this many times slower than the ground, so they look far away

WING_BEAT = (5, 5, 0, -5, -5, 0)  # How far the wing is below level, frame by frame after a flap
GLIDING_SPEED = 3  # From this falling speed on, the wing is held level
LEVEL_SPEED = 1  # The falling speed at which the bird points straight ahead
DEGREES_PER_SPEED = 5
MAX_UPWARD_TILT = 25

LARGE_FONT = 60
SMALL_FONT = 19
FONT_HEIGHT_PER_OUTLINE = 40
SCORE_Y = 50
MESSAGE_Y = 330
LABEL_Y = HEIGHT - 22
LABEL_MARGIN = 4

BAR_TOPS = {"glide": GROUND + 32, "flap": GROUND + 54}  # In the order of the actions
BAR_NAME_LEFT = 16
BAR_LEFT = 80
BAR_VALUE_RIGHT = WIDTH - 18
BAR_LENGTH = 140
BAR_HEIGHT = 13
BAR_RADIUS = 4  # Of its corners, and so also the least length that a bar is drawn with


class Screen:
    """
    Draws game states, off screen or in a window.

    :param rules: The game's rules
    :param window: Also show each frame in a window, at the game's speed
    :param label: A line of text for the foot of the screen
    """

    def __init__(self, rules: Rules, window: bool = False, label: str = ""):
        self.rules = rules
        self.window = window
        self.label = label
        self.surface = open_window((WIDTH, HEIGHT), "Flappy Bird") if window else pygame.Surface((WIDTH, HEIGHT))
        self._clock = pygame.time.Clock()

        pygame.font.init()
        self._large_font = pygame.font.Font(None, LARGE_FONT)
        self._small_font = pygame.font.Font(None, SMALL_FONT)

        self._sky = sprites.sky()
        self._hills = sprites.hills()
        self._ground = sprites.ground()
        self._lower_pipe = sprites.lower_pipe()
        self._upper_pipe = pygame.transform.flip(self._lower_pipe, flip_x=False, flip_y=True)
        self._birds = {wing_drop: sprites.bird(wing_drop) for wing_drop in set(WING_BEAT)}

    def draw(self, state: State[int], q_values: Sequence[float] | None = None, message: str = "") -> None:
        """
        Draw one game.

        :param state: The frame to draw
        :param q_values: The values of gliding and of flapping, to show as bars
        :param message: A line of text to put over the game
        """
        self._draw_scenery(state)
        self._draw_bird(state)
        self._draw_outlined(str(state.score), self._large_font, SCORE_Y)
        self._draw_outlined(message, self._small_font, MESSAGE_Y)
        if q_values is not None:
            self._draw_q_values(q_values)
        self._draw_label()
        if self.window:
            pygame.event.pump()  # Or the system takes the window for hung
            pygame.display.flip()
            self._clock.tick(physics.FPS)

    def frame(self) -> np.ndarray:
        """The last drawing, as height x width x RGB."""
        return pygame.surfarray.array3d(self.surface).swapaxes(0, 1)

    def read_keys(self) -> Keys:
        """What the viewer has pressed since the last call. Without a window, nothing."""
        return read_keys() if self.window else Keys()

    def close(self) -> None:
        """Close the window, if there is one."""
        if self.window:
            pygame.display.quit()

    def _draw_scenery(self, state: State[int]) -> None:
        flown = physics.pipes_cleared(state) * physics.PIPE_SPACING + WIDTH - state.x
        self.surface.blit(self._sky)
        self._draw_strip(self._hills, flown // HILLS_SLOWNESS, GROUND - self._hills.height)
        half_gap = self.rules.gap // 2
        for x, centre in physics.visible_pipes(state, self.rules):
            self.surface.blit(self._upper_pipe, (x, centre - half_gap - self._upper_pipe.height))
            self.surface.blit(self._lower_pipe, (x, centre + half_gap))
        self._draw_strip(self._ground, flown, GROUND)

    def _draw_strip(self, strip: pygame.Surface, scrolled: int, y: int) -> None:
        """Draw a strip twice, end to end, so that it fills the screen however far it has scrolled."""
        left = -(scrolled % WIDTH)
        self.surface.blit(strip, (left, y))
        self.surface.blit(strip, (left + WIDTH, y))

    def _draw_bird(self, state: State[int]) -> None:
        wing_drop = 0
        if state.speed < GLIDING_SPEED:
            frames_since_flap = (state.speed - physics.FLAP_SPEED) // physics.GRAVITY
            wing_drop = WING_BEAT[frames_since_flap % len(WING_BEAT)]
        tilt = min(DEGREES_PER_SPEED * (LEVEL_SPEED - state.speed), MAX_UPWARD_TILT)
        bird = pygame.transform.rotozoom(self._birds[wing_drop], angle=tilt, scale=1)
        middle = (physics.BIRD_X + physics.BIRD_WIDTH // 2, state.y + physics.BIRD_HEIGHT // 2)
        self.surface.blit(bird, bird.get_rect(center=middle))

    def _draw_outlined(self, text: str, font: pygame.font.Font, y: int) -> None:
        """Draw centred white text, over dark copies of it that are shifted each way."""
        dark = font.render(text, antialias=True, color=INK)
        white = font.render(text, antialias=True, color=WHITE)
        place = white.get_rect(center=(WIDTH // 2, y))
        outline = 1 + font.get_height() // FONT_HEIGHT_PER_OUTLINE
        for right, down in product((-outline, 0, outline), repeat=2):
            self.surface.blit(dark, place.move(right, down))
        self.surface.blit(white, place)

    def _draw_q_values(self, q_values: Sequence[float]) -> None:
        best = max(q_values)
        for (action, top), value in zip(BAR_TOPS.items(), q_values, strict=True):
            # The two are mostly close, so a bar shows how far its value falls short of the better one.
            length = BAR_RADIUS + (BAR_LENGTH - BAR_RADIUS) * math.exp(value - best)
            colour = ORANGE if value == best else GREY
            bar = (BAR_LEFT, top, length, BAR_HEIGHT)
            border = (BAR_LEFT, top, BAR_LENGTH, BAR_HEIGHT)
            pygame.draw.rect(self.surface, colour, bar, border_radius=BAR_RADIUS)
            pygame.draw.rect(self.surface, INK, border, width=1, border_radius=BAR_RADIUS)

            self.surface.blit(self._small_text(f"Q({action})"), (BAR_NAME_LEFT, top))
            number = self._small_text(f"{value:.2f}")
            self.surface.blit(number, (BAR_VALUE_RIGHT - number.width, top))

    def _draw_label(self) -> None:
        label = self._small_text(self.label)
        centred = (WIDTH - label.width) // 2
        # A path that is too long to centre keeps its end, which names the run.
        flush_right = WIDTH - LABEL_MARGIN - label.width
        self.surface.blit(label, (min(centred, flush_right), LABEL_Y))

    def _small_text(self, text: str) -> pygame.Surface:
        return self._small_font.render(text, antialias=True, color=INK)
