"""A pygame window. Other modules take pygame from here, where it is imported quietly."""

import os
from collections.abc import Iterator

from PIL import Image

from sb3_semioffline.errors import UserError

# pygame greets on stdout when imported, which would corrupt `enjoy --json`.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

BLIND_DRIVERS = ("dummy", "offscreen")
LINGER_SECONDS = 3


def open_window(size: tuple[int, int], title: str) -> pygame.Surface:
    try:
        pygame.display.init()
        # With no display SDL falls back on a driver that shows nothing. Asking for one by name is fine.
        if pygame.display.get_driver() not in BLIND_DRIVERS or os.environ.get("SDL_VIDEODRIVER"):
            pygame.display.set_caption(title)
            return pygame.display.set_mode(size)
    except pygame.error:
        pass
    pygame.display.quit()
    raise UserError("there is no display to open a window on; use --record out.gif, or --no-render")


def read_keys() -> tuple[bool, bool]:
    """Whether, since the last call, the space bar was pressed, and whether the viewer asked to leave."""
    events = pygame.event.get()
    keys = {event.key for event in events if event.type == pygame.KEYDOWN}
    return pygame.K_SPACE in keys, pygame.K_ESCAPE in keys or any(event.type == pygame.QUIT for event in events)


def show(frames: Iterator[Image.Image], size: tuple[int, int], title: str, fps: int) -> None:
    """Play the frames and linger on the last, unless the viewer leaves first."""
    surface, clock, left = open_window(size, title), pygame.time.Clock(), LINGER_SECONDS * fps
    try:
        while left and not read_keys()[1]:
            if (frame := next(frames, None)) is None:
                left -= 1
            else:
                surface.blit(pygame.image.frombytes(frame.tobytes(), size, "RGB"))
            pygame.display.flip()
            clock.tick(fps)
    finally:
        pygame.display.quit()
