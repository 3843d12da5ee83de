"""Drawing Flappy Bird with pygame, from plain shapes."""

from collections.abc import Sequence

import numpy as np

from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.physics import GROUND, HEIGHT, PIPE_WIDTH, WIDTH, Rules, State
from sb3_semioffline.envs.window import open_window, pygame, read_keys

INK, WHITE, GOLD, ORANGE = (58, 44, 56), (255, 255, 255), (252, 208, 60), (240, 112, 56)
SAND, GREY = (228, 212, 152), (176, 160, 120)
PIPE_SHADES = ((0, (120, 192, 64)), (7, (184, 232, 112)), (15, (120, 192, 64)), (37, (80, 144, 48)))
ZOOM = 4  # The bird is drawn large and shrunk, which smooths its edges


class Screen:
    """
    Draws game states, off screen or in a window.

    :param rules: The game's rules
    :param window: Also show each frame in a window, at the game's speed
    :param label: A line of text for the foot of the screen
    """

    def __init__(self, rules: Rules, window: bool = False, label: str = ""):
        self.rules, self.window, self.label = rules, window, label
        self.surface = open_window((WIDTH, HEIGHT), "Flappy Bird") if window else pygame.Surface((WIDTH, HEIGHT))
        pygame.font.init()
        self._large, self._small = pygame.font.Font(None, 60), pygame.font.Font(None, 19)
        self._clock = pygame.time.Clock()
        self._sky, self._hills, self._ground = _sky(), _hills(), _ground()
        self._lower_pipe = _pipe()
        self._upper_pipe = pygame.transform.flip(self._lower_pipe, False, True)
        self._birds = [_bird(wing) for wing in (-5, 0, 5)]

    def draw(self, state: State, q_values: Sequence[float] | None = None, message: str = "") -> None:
        """Draw one game, with the values of gliding and of flapping if given, and a message over it."""
        cleared = state.score - (state.x <= physics.SCORE_X)
        flown = int(cleared * physics.PIPE_SPACING + WIDTH - state.x)
        self.surface.blit(self._sky)
        self._scroll(self._hills, flown // 4, GROUND - self._hills.get_height())
        for x, centre in physics.visible_pipes(state, self.rules):
            self.surface.blit(self._upper_pipe, (x, centre - self.rules.gap // 2 - GROUND))
            self.surface.blit(self._lower_pipe, (x, centre + self.rules.gap // 2))
        self._scroll(self._ground, flown, GROUND)

        wing = (2, 2, 1, 0, 0, 1)[(state.speed - physics.FLAP_SPEED) % 6] if state.speed < 3 else 1
        tilt = min(25, 5 - 5 * int(state.speed))
        bird = pygame.transform.rotozoom(self._birds[wing], tilt, 1)
        middle = (physics.BIRD_X + physics.BIRD_WIDTH // 2, state.y + physics.BIRD_HEIGHT // 2)
        self.surface.blit(bird, bird.get_rect(center=middle))

        self._outlined(str(state.score), self._large, 50)
        self._outlined(message, self._small, 330)
        if q_values is not None:
            self._draw_q_values(q_values)
        label = self._small.render(self.label, True, INK)
        # A long path keeps its end, which names the run.
        self.surface.blit(label, (min((WIDTH - label.width) // 2, WIDTH - 4 - label.width), HEIGHT - 22))
        if self.window:
            pygame.event.pump()
            pygame.display.flip()
            self._clock.tick(physics.FPS)

    def frame(self) -> np.ndarray:
        """The last drawing, as height x width x RGB."""
        return pygame.surfarray.array3d(self.surface).swapaxes(0, 1)

    def read_keys(self) -> tuple[bool, bool]:
        return read_keys() if self.window else (False, False)

    def close(self) -> None:
        if self.window:
            pygame.display.quit()

    def _scroll(self, strip: pygame.Surface, distance: int, y: int) -> None:
        for x in (0, WIDTH):
            self.surface.blit(strip, (x - distance % WIDTH, y))

    def _outlined(self, text: str, font: pygame.font.Font, y: int) -> None:
        edge, face = font.render(text, True, INK), font.render(text, True, WHITE)
        place = face.get_rect(center=(WIDTH // 2, y))
        width = 1 + font.get_height() // 40
        for shift in np.ndindex(3, 3):
            self.surface.blit(edge, place.move((shift[0] - 1) * width, (shift[1] - 1) * width))
        self.surface.blit(face, place)

    def _draw_q_values(self, q_values: Sequence[float]) -> None:
        # The two are mostly close, so a bar shows how far its value falls short of the better one.
        best = max(q_values)
        for name, value, y in zip(("glide", "flap"), q_values, (GROUND + 32, GROUND + 54), strict=True):
            length = 4 + 136 * np.exp(value - best)
            self.surface.blit(self._small.render(f"Q({name})", True, INK), (16, y))
            pygame.draw.rect(self.surface, ORANGE if value == best else GREY, (80, y, length, 13), 0, 4)
            pygame.draw.rect(self.surface, INK, (80, y, 140, 13), 1, 4)
            number = self._small.render(f"{value:.2f}", True, INK)
            self.surface.blit(number, (WIDTH - 18 - number.width, y))


def _sky() -> pygame.Surface:
    sky = pygame.Surface((WIDTH, HEIGHT))
    for y in range(0, GROUND, 16):
        sky.fill(pygame.Color(72, 168, 224).lerp((200, 236, 240), y / GROUND), (0, y, WIDTH, 16))
    for x, y in ((44, 96), (214, 150), (120, 262)):
        for dx, dy, radius in ((-22, 5, 11), (-6, -3, 17), (14, 2, 14), (28, 7, 9)):
            pygame.draw.aacircle(sky, (244, 250, 255), (x + dx, y + dy), radius)
    return sky


def _hills() -> pygame.Surface:
    hills = pygame.Surface((WIDTH, 110), pygame.SRCALPHA)
    x = np.arange(WIDTH + 1)
    angle = 2 * np.pi * x / WIDTH  # Whole periods, so that the strip meets itself
    for colour, top, waves in (((156, 208, 196), 34, 2), ((116, 192, 140), 72, 3)):
        y = top + 14 * np.sin(waves * angle) + 7 * np.sin((2 * waves + 1) * angle + waves)
        pygame.draw.polygon(hills, colour, [(0, 110), *np.c_[x, y].tolist(), (WIDTH, 110)])
    return hills


def _ground() -> pygame.Surface:
    ground = pygame.Surface((WIDTH, HEIGHT - GROUND))
    ground.fill(SAND)
    ground.fill((152, 220, 88), (0, 0, WIDTH, 14))
    for x in range(-24, WIDTH, 24):
        pygame.draw.polygon(ground, (104, 180, 56), [(x + 8, 0), (x + 19, 0), (x + 11, 13), (x, 13)])
    ground.fill(INK, (0, 0, WIDTH, 2))
    ground.fill(GREY, (0, 14, WIDTH, 3))
    return ground


def _pipe() -> pygame.Surface:
    """A lower pipe: a shaft, and a lip as wide as the box that the bird can hit."""
    pipe = pygame.Surface((PIPE_WIDTH, GROUND), pygame.SRCALPHA)
    for part in (pygame.Rect(2, 0, PIPE_WIDTH - 4, GROUND), pygame.Rect(0, 0, PIPE_WIDTH, 24)):
        for start, colour in PIPE_SHADES:
            pipe.fill(colour, (part.x + start, part.y, part.width - start, part.height))
        pygame.draw.rect(pipe, INK, part, 2)
    return pipe


def _bird(wing_drop: int) -> pygame.Surface:
    bird = pygame.Surface((38 * ZOOM, 28 * ZOOM), pygame.SRCALPHA)
    bird.fill((*INK, 0))
    for colour, box in (
        (GOLD, (3, 2, 30, 24)),
        (WHITE, (20, 4, 12, 12)),
        (INK, (25.5, 7.5, 4, 5)),
        (ORANGE, (23, 15, 14, 8)),
        ((255, 240, 184), (1, 10 + wing_drop, 16, 10)),
    ):
        oval = pygame.Rect([ZOOM * side for side in box])
        pygame.draw.ellipse(bird, INK, oval)
        pygame.draw.ellipse(bird, colour, oval.inflate(-3 * ZOOM, -3 * ZOOM))
    return pygame.transform.smoothscale_by(bird, 1 / ZOOM)
