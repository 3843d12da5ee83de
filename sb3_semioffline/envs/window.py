"""A pygame window. Other modules take pygame from here, where it is imported quietly."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from sb3_semioffline.errors import UserError

# pygame greets on stdout when imported, which would corrupt `enjoy --json`.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

BLIND_DRIVERS = ("dummy", "offscreen")
LINGER_SECONDS = 3


class Keys(NamedTuple):
    """What the viewer has pressed."""

    space: bool = False
    leave: bool = False  # Escape, or the window's close button


def open_window(size: tuple[int, int], title: str) -> pygame.Surface:
    """Open a window of ``size``, width by height, and return its surface. Refuses where there is no display."""
    with suppress(pygame.error):
        pygame.display.init()
        # With no display SDL falls back on a driver that shows nothing. Asking for one by name is fine.
        if pygame.display.get_driver() not in BLIND_DRIVERS or os.environ.get("SDL_VIDEODRIVER"):
            pygame.display.set_caption(title)
            return pygame.display.set_mode(size)
    pygame.display.quit()
    raise UserError("there is no display to open a window on; use --record out.gif, or --no-render")


def read_keys() -> Keys:
    """What the viewer has pressed since the last call."""
    events = pygame.event.get()
    pressed = {event.key for event in events if event.type == pygame.KEYDOWN}
    closed = any(event.type == pygame.QUIT for event in events)
    return Keys(space=pygame.K_SPACE in pressed, leave=closed or pygame.K_ESCAPE in pressed)


def show(frames: Iterator[Image.Image], size: tuple[int, int], title: str, fps: int) -> None:
    """
    Play frames in a window and linger on the last, unless the viewer leaves first.

    :param frames: RGB images
    :param size: Their width and height
    :param title: The window's
    :param fps: Frames a second
    """
    surface = open_window(size, title)
    clock = pygame.time.Clock()
    frames_to_linger = LINGER_SECONDS * fps
    try:
        while frames_to_linger > 0 and not read_keys().leave:
            frame = next(frames, None)
            if frame is None:
                frames_to_linger -= 1
            else:
                surface.blit(pygame.image.frombytes(frame.tobytes(), size, "RGB"))
            pygame.display.flip()
            clock.tick(fps)
    finally:
        pygame.display.quit()
