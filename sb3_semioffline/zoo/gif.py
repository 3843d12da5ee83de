"""Recording frames as a GIF."""

from pathlib import Path

import numpy as np
from PIL import Image

from sb3_semioffline.errors import UserError
from sb3_semioffline.files import atomic_write


def check_gif_name(path: str | Path | None) -> None:
    if path is not None and Path(path).suffix.lower() != ".gif":
        raise UserError(f"--record writes a GIF; name a file that ends in .gif, not {path}")


def gif_frame(frame: Image.Image, palette: Image.Image | None) -> Image.Image:
    """A byte a pixel. In one frame's palette throughout, the file stores only what moves."""
    return frame.quantize(255, palette=palette, dither=Image.Dither.NONE)


def write_gif(path: str | Path, frames: list[Image.Image], fps: int) -> None:
    # GIF counts in hundredths of a second, so most rates need delays of mixed lengths.
    delays = 10 * np.diff(np.arange(len(frames) + 1) * 100 // fps)
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=delays.tolist(), loop=0)
