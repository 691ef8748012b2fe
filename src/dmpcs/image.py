"""A validated image in memory."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dmpcs.errors import DmpcsError

BitDepth = Literal[8, 16, 32]
"""The bit depth in which an image's reconstruction is saved; 32 is floating point."""

MAX_PIXEL_COUNT = 1 << 26
_MAX_MAGNITUDE = 1e30  # Measurements of larger pixel values could overflow float32.


def validate_image_size(height: int, width: int) -> None:
    """Reject an image of more than `MAX_PIXEL_COUNT` pixels."""
    if height * width > MAX_PIXEL_COUNT:
        raise DmpcsError(
            f"image size {width}x{height} is over the limit of {MAX_PIXEL_COUNT:,} pixels"
        )


def format_shape(shape: tuple[int, ...]) -> str:
    """Format (height, width[, channel]) with the width first, such as `640x480 color`."""
    channel_count = (*shape, 1)[2]
    channels = {1: "gray", 3: "color"}.get(channel_count, f"in {channel_count} channels")
    return f"{shape[1]}x{shape[0]} {channels}"


@dataclass(frozen=True)
class ImageData:
    """Float64 pixels of shape (height, width) or (height, width, channel); full scale is 0..1."""

    pixels: np.ndarray
    bits: BitDepth = 8
    channel_type: str | None = None
    """What the channel axis holds, if the source states it."""

    @classmethod
    def from_array(cls, source: ArrayLike, allow_stack: bool = False) -> "ImageData":
        """Validate `source`: HxW, HxWx3, or HxWxC if `allow_stack`.

        uint8 and uint16 are scaled to 0..1, and floats are kept.
        """
        array = np.asarray(source)
        if array.ndim == 3 and array.shape[2] == 1:
            array = array[..., 0]
        has_valid_channels = array.shape[2:] in ((), (3,)) or (allow_stack and array.ndim == 3)
        if array.ndim < 2 or not has_valid_channels or not array.size:
            expected = "HxWxC" if allow_stack else "HxWx3"
            raise DmpcsError(f"image has shape {array.shape}, expected HxW or {expected}")
        validate_image_size(*array.shape[:2])
        if array.dtype.kind == "u" and array.itemsize <= 2:
            return cls(array / np.iinfo(array.dtype).max, 8 if array.itemsize == 1 else 16)
        if array.dtype.kind not in "fb":
            raise DmpcsError(
                f"image has dtype {array.dtype}, whose full scale is undefined:"
                " expected uint8, uint16 or float"
            )
        pixels = array.astype(np.float64, order="C")
        if not (magnitude := np.abs(pixels).max()) < _MAX_MAGNITUDE:
            raise DmpcsError(
                f"image has a pixel of magnitude {magnitude:g},"
                f" expected values below {_MAX_MAGNITUDE:g} and no NaN"
            )
        return cls(pixels)

    def convert_to_luma(self) -> "ImageData":
        """Return full-range BT.601 luma. An 8-bit image stays on 8-bit levels, as in the papers."""
        if self.pixels.ndim == 2:
            return self
        luma = self.pixels @ [0.299, 0.587, 0.114]
        return ImageData(np.floor(luma * 255 + 0.5) / 255 if self.bits == 8 else luma, self.bits)
