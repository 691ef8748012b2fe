"""Reading stacks: HxWxC arrays, multi-page TIFFs and animations."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.image import ImageData, validate_image_size
from dmpcs.io.arrays import ArraySource, read_array
from dmpcs.io.images import MultiplePagesError, decode_tiff_page, is_tiff, read_image
from dmpcs.operators.channels import STACK_TYPES


def convert_array_to_image(array: np.ndarray, channels: str | None) -> ImageData:
    """Validate an HxW or HxWxC `array`. Unless `channels` is set, it must not look like CxHxW."""
    if array.ndim == 3 and not channels and array.shape[2] not in (1, 3):
        first, second, third = array.shape
        if first in (1, 3) or first != second == third:
            raise DmpcsError(
                f"image has shape {array.shape}, expected HxW, HxWx3 or HxWxC: move the channel"
                " axis to the end, or set --channels if it is there already"
            )
    return ImageData.from_array(array, allow_stack=True)


def _read_pages(path: Path) -> tuple[list[np.ndarray], str]:
    """Return the pages of a TIFF or the frames of an animation, and what the file calls them."""
    if is_tiff(path.read_bytes()):
        import tifffile  # Slow to import.

        with tifffile.TiffFile(path) as file:
            metadata = file.imagej_metadata or {}
            sizes = {axis: metadata.get(axis, 1) for axis in ("channels", "slices", "frames")}
            if sum(size > 1 for size in sizes.values()) > 1:
                raise DmpcsError(f"the hyperstack has the axes {sizes}, expected one above 1")
            pages = [page.aspage() for page in file.pages]
            arrays = [decode_tiff_page(page) for page in pages if not page.is_reduced]
        return arrays, "frames" if sizes["frames"] > 1 else "bands"
    with Image.open(path) as image:
        validate_image_size(image.height, image.width)
        mode = None if image.mode.startswith("I") else "RGB"
        return [np.array(frame.convert(mode)) for frame in ImageSequence.Iterator(image)], "frames"


def _stack_pages(pages: list[np.ndarray]) -> np.ndarray:
    """Return `pages` as HxWxC, if they are gray and alike."""
    layouts = {f"{page.shape[1]}x{page.shape[0]} {page.dtype}" for page in pages}
    if len(layouts) != 1:
        raise DmpcsError(f"the pages are {' and '.join(sorted(layouts))}, expected all alike")
    channels = [np.atleast_3d(page) for page in pages]
    if any((page != page[..., :1]).any() for page in channels):
        raise DmpcsError("the file has several pages or frames in color, expected gray ones")
    return np.stack([page[..., 0] for page in channels], 2)


def read_image_or_stack(path: Path, channels: str | None = None) -> ImageData:
    """Read an image as `read_image` does, or else a stack.

    `channels` is what the channel axis holds, if that is known.
    """
    channel_type = None
    if path.suffix.lower() == ".npy":
        with wrap_read_errors(path, "an image"):
            array = np.load(path, mmap_mode="r")
        if array.ndim != 3 or (array.shape[2] in (1, 3) and channels not in STACK_TYPES):
            return read_image(path)
    else:
        try:
            return read_image(path)
        except DmpcsError as error:
            if not isinstance(error.__cause__, MultiplePagesError):
                raise
        with wrap_read_errors(path, "an image"), warnings.catch_warnings(action="ignore"):
            pages, channel_type = _read_pages(path)
            array = _stack_pages(pages)
    with wrap_read_errors(path, "an image"):
        image = convert_array_to_image(array, channels or channel_type)
    bits = 32 if array.dtype.kind == "f" else image.bits
    return replace(image, bits=bits, channel_type=channel_type)


def read_wavelengths(source: ArraySource | None) -> tuple[float, ...] | None:
    """Return the vector of wavelengths in `source`, an array or a file, if there is one."""
    if source is None:
        return None
    wavelengths = read_array(source, "wavelengths", keep_counters=True).squeeze()
    if wavelengths.ndim > 1:
        raise DmpcsError(f"wavelengths has shape {wavelengths.shape}, expected one value per band")
    return tuple(wavelengths.ravel().tolist())
