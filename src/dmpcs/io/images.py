"""Finding and reading image files."""

import logging
import warnings
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.image import MAX_PIXEL_COUNT, ImageData, validate_image_size
from dmpcs.io.discovery import find_files
from dmpcs.io.image_encoding import OUTPUT_SUFFIXES

INPUT_SUFFIXES = (*OUTPUT_SUFFIXES, ".gif", ".pbm", ".pgm", ".ppm", ".pnm")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF.


class MultiplePagesError(DmpcsError):
    """The file is a stack, not one image."""

    def __init__(self) -> None:
        super().__init__("the file has several pages or frames, expected one")


def is_tiff(data: bytes) -> bool:
    """Return whether `data`, a file's contents, is TIFF or BigTIFF."""
    return data.startswith(_TIFF_SIGNATURES)


def _drop_alpha(array: np.ndarray) -> np.ndarray:
    if array.shape[2:] not in ((2,), (4,)):
        return array
    if array.dtype.kind != "u" or array[..., -1].min() < np.iinfo(array.dtype).max:
        raise DmpcsError("the image has transparent pixels: flatten it onto a background")
    return array[..., :-1]


def _needs_tifffile(image: ImageFile) -> bool:
    """Pillow truncates some high-bit-depth TIFFs, and ignores the sign or polarity of others."""
    if image.format != "TIFF":
        return False
    tags = image.getexif()
    bits = np.max(tags.get(ExifTags.Base.BitsPerSample, 1))
    return bool(bits > 8 or np.max(tags.get(ExifTags.Base.SampleFormat, 1)) > 1)


def _find_tiff_page(data: bytes) -> int:
    """Return the index of the only page that is not marked as a thumbnail."""
    import tifffile  # Slow to import, and seldom needed.

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    with tifffile.TiffFile(BytesIO(data)) as file:
        indices = [index for index, page in enumerate(file.pages) if not page.aspage().is_reduced]
        if len(file.pages) > 1 and len(indices) != 1:
            raise MultiplePagesError
        return indices[0] if indices else 0


def _decode_tiff(data: bytes, page_index: int) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(BytesIO(data)) as file:
        return decode_tiff_page(file.pages[page_index].aspage())


def decode_tiff_page(page: Any) -> np.ndarray:
    """Return the oriented HxW or HxWxS samples of the `tifffile.TiffPage` `page`."""
    import tifffile

    validate_image_size(page.imagelength, page.imagewidth)
    array = np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
    if array.dtype.kind == "u" and page.bitspersample < 16:
        array = np.rint(array * (65535 / (2**page.bitspersample - 1))).astype(np.uint16)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and array.dtype.kind == "u":
        array = ~array
    elif page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
        raise DmpcsError(
            f"photometric interpretation is {page.photometric!r},"
            " expected gray or RGB at this bit depth"
        )
    return _apply_orientation(array, page.tags.valueof("Orientation", 1))


def _apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an Exif orientation, from 1 to 8."""
    array = array.swapaxes(0, 1) if orientation > 4 else array
    array = array[::-1] if orientation in (3, 4, 7, 8) else array
    return array[:, ::-1] if orientation in (2, 3, 6, 7) else array


def _decode_image(data: bytes) -> np.ndarray:
    page_index = _find_tiff_page(data) if is_tiff(data) else 0
    try:
        Image.open(BytesIO(data)).verify()  # Some corrupt PNGs load, with wrong pixels.
    except Image.DecompressionBombError:
        raise DmpcsError(f"the image is over the limit of {MAX_PIXEL_COUNT:,} pixels") from None
    except UnidentifiedImageError:
        if is_tiff(data):
            return _decode_tiff(data, page_index)
        raise DmpcsError("the file is not an image in a known format") from None
    image = Image.open(BytesIO(data))
    try:
        image.seek(page_index)
    except SyntaxError:  # Pillow decodes the thumbnail's sample format, but not the main page's.
        return _decode_tiff(data, page_index)
    validate_image_size(image.height, image.width)
    # A camera's MPO is a JPEG with previews attached.
    if getattr(image, "n_frames", 1) > 1 and image.format not in ("MPO", "TIFF"):
        raise MultiplePagesError
    if _needs_tifffile(image):
        return _decode_tiff(data, page_index)
    if image.format == "PNG" and ";16" in str(
        image.tile[0].args
    ):  # Pillow truncates color to 8 bits.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return _apply_orientation(imagecodecs.png_decode(data), orientation)
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw":
        raise DmpcsError("color PPM is read in binary 8-bit form only: save it as PNG or TIFF")
    oriented = ImageOps.exif_transpose(image)
    if image.format == "PPM" and image.mode == "I":
        return np.asarray(oriented).astype(np.uint16)
    if image.mode.startswith(("I", "F")):
        return np.asarray(oriented)
    return np.asarray(oriented.convert("RGBA" if image.has_transparency_data else "RGB"))


def read_image(path: Path) -> ImageData:
    """Read an image at its full bit depth, with its orientation tag applied.

    Gray stored as RGB is returned as gray.
    """
    with wrap_read_errors(path, "an image"), warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
        else:
            array = _drop_alpha(_decode_image(path.read_bytes()))
        if array.ndim == 3 and (array == array[..., :1]).all():
            array = array[..., 0]
        image = ImageData.from_array(array)
        return ImageData(image.pixels, 32) if array.dtype.kind == "f" else image


def find_images(directory: Path) -> list[Path]:
    """Return the image files below `directory`, sorted."""
    return find_files(directory, INPUT_SUFFIXES, "images")


def find_source_images(directory: Path) -> list[Path]:
    """Return `find_images` without dmpcs's reconstructions, so that a batch can be rerun."""
    return [path for path in find_images(directory) if not path.stem.endswith(".recon")]
