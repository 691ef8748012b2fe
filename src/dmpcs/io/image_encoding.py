"""Encoding a reconstruction as an image file."""

from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from dmpcs.errors import DmpcsError
from dmpcs.image import BitDepth

_FLOAT_SUFFIXES = (".npy", ".tif", ".tiff")
_DISPLAY_CLIP_FRACTION = 0.001  # The fraction of pixels outside each end of a display range.
OUTPUT_SUFFIXES = (".png", *_FLOAT_SUFFIXES, ".bmp", ".jpg", ".jpeg", ".webp")
ENVI_SUFFIX, ANIMATION_SUFFIX = ".hdr", ".gif"
_FLOAT_STACK_SUFFIXES = (*_FLOAT_SUFFIXES, ".mat", ENVI_SUFFIX)
STACK_SUFFIXES = (*_FLOAT_STACK_SUFFIXES, ANIMATION_SUFFIX)
_ENCODER_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True},
}
_MAX_CLIPPING_RMS = 0.25  # Ringing stays below this; images in other units exceed it.


def check_suffix(path: Path, shape: tuple[int, ...] = (), is_stack: bool = False) -> None:
    """Reject a `path` whose format is unsupported, or cannot store an image of `shape`."""
    valid_suffixes = dict.fromkeys(OUTPUT_SUFFIXES * is_viewable(shape) + STACK_SUFFIXES * is_stack)
    if path.suffix.lower() not in valid_suffixes:
        raise DmpcsError(
            f"cannot write {path}: its suffix is {path.suffix!r},"
            f" expected one of {', '.join(valid_suffixes)}"
        )


def check_float_suffix(path: Path, is_stack: bool) -> None:
    """Reject a `path` whose format cannot store floating-point values of an image or a stack."""
    valid_suffixes = _FLOAT_STACK_SUFFIXES if is_stack else _FLOAT_SUFFIXES
    if path.suffix.lower() not in valid_suffixes:
        raise DmpcsError(
            f"cannot write {path}: its suffix is {path.suffix!r},"
            f" expected a floating-point format: {', '.join(valid_suffixes)}"
        )


def is_viewable(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is gray (height, width) or RGB (height, width, 3)."""
    return shape[2:] in ((), (3,))


def get_display_range(pixels: np.ndarray, path: Path) -> tuple[float, float] | None:
    """Return the display range of `pixels`, or None if the format of `path` stores floats."""
    stores_floats = path.suffix.lower() in _FLOAT_STACK_SUFFIXES
    return None if stores_floats else compute_display_range(pixels)


def compute_display_range(pixels: np.ndarray) -> tuple[float, float]:
    """Return the values to display as black and white, in the units of `pixels`."""
    black, white = np.quantile(
        pixels, [_DISPLAY_CLIP_FRACTION, 1 - _DISPLAY_CLIP_FRACTION]
    ).tolist()
    return black, white if white > black else black + (abs(black) or 1)


def _quantize(pixels: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    clipped = pixels.clip(0, 1)
    if np.sqrt(np.mean(np.square(pixels - clipped, dtype=np.float64))) > _MAX_CLIPPING_RMS:
        raise DmpcsError(
            f"the reconstruction spans {pixels.min():.3g} to {pixels.max():.3g}, and this"
            " format would clip it to 0..1: choose an output that ends in .npy"
        )
    return np.rint(clipped * np.iinfo(dtype).max).astype(dtype, order="C")


def encode_image(pixels: np.ndarray, bits: BitDepth, path: Path) -> bytes:
    """Encode `pixels` (HxW or HxWx3, full scale 0..1) in the format that `path` selects.

    The bit depth is `bits`, or the highest that the format supports.
    """
    check_suffix(path, pixels.shape)
    suffix, buffer = path.suffix.lower(), BytesIO()
    if suffix == ".npy":
        np.save(buffer, pixels)
    elif suffix == ".png":
        quantized = _quantize(pixels, np.uint8 if bits == 8 else np.uint16)
        buffer.write(imagecodecs.png_encode(quantized, level=3))
    elif suffix in (".tif", ".tiff") and bits > 8:
        import tifffile

        samples = (
            _quantize(pixels, np.uint16) if bits == 16 else pixels.astype(np.float32, order="C")
        )
        tifffile.imwrite(buffer, samples, photometric="rgb" if samples.ndim == 3 else "minisblack")
    else:
        format_name = Image.registered_extensions()[suffix]
        image = Image.fromarray(_quantize(pixels, np.uint8))
        try:
            image.save(buffer, format_name, **_ENCODER_OPTIONS.get(format_name, {}))
        except (OSError, ValueError) as error:
            raise DmpcsError(f"cannot write {path}: {error}") from error
    return buffer.getvalue()
