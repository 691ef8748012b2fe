"""Encoding patterns as the image files that a micromirror device or a projector loads."""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

import numpy as np
from PIL import Image

from dmpcs.errors import DmpcsError
from dmpcs.image import validate_image_size

_DEFAULT_DITHER_ZOOM, _MIN_DITHER_ZOOM = 8, 4


@dataclass(frozen=True, kw_only=True)
class PatternEncoder:
    """Turns a pattern into a file. A pixel covers `zoom` x `zoom` mirrors."""

    file_format: str
    """`png` or `bmp`."""
    bits: int
    """8, or 1, which dithers gray levels by how many of a pixel's mirrors are on."""
    zoom: int
    canvas: tuple[int, int]
    """The (height, width) of a file. The pattern is at its center, and other mirrors are off."""

    @cached_property
    def _thresholds(self) -> np.ndarray:
        """The level at which each of (zoom, zoom) mirrors turns on, in golden-ratio order."""
        ranks = (np.arange(self.zoom**2) * (1 + 5**0.5) / 2 % 1).argsort().argsort()
        return (ranks.reshape(self.zoom, self.zoom) + 0.5) / self.zoom**2

    def encode(self, levels: np.ndarray) -> bytes:
        """Return the file of the (height, width) `levels`, where 1 is white."""
        if self.bits == 1:
            pixels = levels[:, None, :, None] > self._thresholds[:, None]
            pixels = pixels.reshape(len(levels) * self.zoom, -1)
        else:
            pixels = (
                np.rint(255 * levels).astype(np.uint8).repeat(self.zoom, 0).repeat(self.zoom, 1)
            )
        pattern = Image.fromarray(pixels)
        image = Image.new(pattern.mode, self.canvas[::-1])
        corner = (image.width - pattern.width) // 2, (image.height - pattern.height) // 2
        image.paste(pattern, corner)
        image.save(buffer := BytesIO(), self.file_format, compress_level=1)
        return buffer.getvalue()


def build_pattern_encoder(
    shape: tuple[int, int],
    has_gray_levels: bool,
    *,
    file_format: str,
    bits: int | None,
    zoom: int | None,
    canvas: tuple[int, int] | None,
) -> PatternEncoder:
    """Validate the options of `dmpcs patterns` for patterns of `shape`, and fill in defaults.

    `canvas` is (height, width). The default `zoom` is the largest that fits it.
    """
    bits = bits or (1 if file_format == "bmp" and not has_gray_levels else 8)
    is_dithered = bits == 1 and has_gray_levels
    if canvas:
        zoom = zoom or max(1, min(canvas[0] // shape[0], canvas[1] // shape[1]))
    zoom = zoom or (_DEFAULT_DITHER_ZOOM if is_dithered else 1)
    height, width = shape[0] * zoom, shape[1] * zoom
    canvas = canvas or (height, width)
    if height > canvas[0] or width > canvas[1]:
        raise DmpcsError(
            f"--canvas is {canvas[1]}x{canvas[0]}, expected at least {width}x{height} (width x"
            f" height) for --zoom {zoom}"
        )
    if is_dithered and zoom < _MIN_DITHER_ZOOM:
        raise DmpcsError(
            f"--zoom is {zoom}, but dithering gray patterns needs --zoom {_MIN_DITHER_ZOOM} or more"
        )
    validate_image_size(*canvas)
    return PatternEncoder(file_format=file_format, bits=bits, zoom=zoom, canvas=canvas)
