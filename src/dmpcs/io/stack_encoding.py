"""Encoding a reconstructed cube or video: NumPy, ImageJ TIFF, MATLAB, ENVI or an animation."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from dmpcs.io.image_encoding import ANIMATION_SUFFIX, ENVI_SUFFIX

_FRAME_MILLISECONDS = 100
_ENVI_FLOAT32 = 4


def _encode_imagej_tiff(
    pixels: np.ndarray, is_video: bool, wavelengths: Sequence[float] | None
) -> bytes:
    import tifffile  # Slow to import.

    metadata: dict[str, object] = {"axes": "TYX" if is_video else "ZYX"}
    if wavelengths:
        metadata["Labels"] = [f"{wavelength:g} nm" for wavelength in wavelengths]
    pages, buffer = np.moveaxis(pixels, 2, 0), BytesIO()
    tifffile.imwrite(buffer, pages, imagej=True, photometric="minisblack", metadata=metadata)
    return buffer.getvalue()


def _encode_matlab(pixels: np.ndarray, wavelengths: Sequence[float] | None) -> bytes:
    from scipy.io import savemat  # Slow to import.

    labels = {"wavelengths": wavelengths} if wavelengths else {}
    savemat(buffer := BytesIO(), {"stack": pixels} | labels)
    return buffer.getvalue()


def _encode_envi_header(shape: tuple[int, ...], wavelengths: Sequence[float] | None) -> bytes:
    fields: dict[str, object] = dict(zip(("lines", "samples", "bands"), shape, strict=True))
    fields |= {"header offset": 0, "file type": "ENVI Standard", "data type": _ENVI_FLOAT32}
    fields |= {"interleave": "bsq", "byte order": 0}
    if wavelengths:
        values = ",\n".join(map(str, wavelengths))  # Some readers limit a line's length.
        fields |= {"wavelength units": "Nanometers", "wavelength": f"{{\n{values}}}"}
    return "".join(["ENVI\n", *(f"{key} = {value}\n" for key, value in fields.items())]).encode()


def _encode_animation(pixels: np.ndarray) -> bytes:
    levels = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    first, *others = map(Image.fromarray, np.moveaxis(levels, 2, 0))
    options = {"append_images": others, "duration": _FRAME_MILLISECONDS, "loop": 0}
    first.save(buffer := BytesIO(), "GIF", save_all=True, **options)
    return buffer.getvalue()


def list_output_paths(path: Path) -> list[Path]:
    """Return `path`, and the data file beside it if it is an ENVI header."""
    return [path, path.with_suffix(".img")] if path.suffix.lower() == ENVI_SUFFIX else [path]


def encode_stack(
    pixels: np.ndarray, path: Path, is_video: bool, wavelengths: Sequence[float] | None
) -> dict[Path, bytes]:
    """Return the contents of each of `list_output_paths(path)`.

    Args:
        pixels: HxWxC float32. An animation shows 0..1, and the other formats keep every value.
        path: Its suffix, one of `STACK_SUFFIXES`, selects the format.
        is_video: Whether the channels are frames rather than bands.
        wavelengths: Each band's wavelength in nanometers, if known.
    """
    suffix = path.suffix.lower()
    if suffix == ENVI_SUFFIX:
        data = np.moveaxis(pixels, 2, 0).astype("<f4").tobytes()
        contents = _encode_envi_header(pixels.shape, wavelengths), data
        return dict(zip(list_output_paths(path), contents, strict=True))
    if suffix == ANIMATION_SUFFIX:
        return {path: _encode_animation(pixels)}
    if suffix == ".mat":
        return {path: _encode_matlab(pixels, wavelengths)}
    if suffix == ".npy":
        np.save(buffer := BytesIO(), pixels)
        return {path: buffer.getvalue()}
    return {path: _encode_imagej_tiff(pixels, is_video, wavelengths)}
