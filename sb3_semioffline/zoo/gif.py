"""Recording frames as a GIF."""

from pathlib import Path

import numpy as np
from PIL import Image

from sb3_semioffline.errors import UserError
from sb3_semioffline.files import atomic_write

N_COLOURS = 255  # Of a GIF's 256; the last marks the pixels that a frame leaves unchanged
TICKS_A_SECOND = 100  # A GIF's delays are whole numbers of these
MILLISECONDS_A_TICK = 10


def check_gif_name(path: str | Path | None) -> None:
    """Refuse a file to record to whose name is not a GIF's. ``None``, for no recording, passes."""
    if path is not None and Path(path).suffix.lower() != ".gif":
        raise UserError(f"--record writes a GIF; name a file that ends in .gif, not {path}")


def gif_frame(frame: Image.Image, palette: Image.Image | None) -> Image.Image:
    """
    Reduce an RGB image to a GIF's colours.

    :param frame: The image
    :param palette: An earlier result whose colours to use, or ``None`` to choose them. With one palette
        throughout, the file stores only what moves
    """
    return frame.quantize(N_COLOURS, palette=palette, dither=Image.Dither.NONE)


def write_gif(path: str | Path, frames: list[Image.Image], fps: int) -> None:
    """Write the results of ``gif_frame`` to ``path``, as a loop of ``fps`` frames a second."""
    # Most rates do not divide into ticks. Rounding when each frame starts, not its delay, keeps the pace.
    start_ticks = np.arange(len(frames) + 1) * TICKS_A_SECOND // fps
    delays = MILLISECONDS_A_TICK * np.diff(start_ticks)
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=delays.tolist(), loop=0)
