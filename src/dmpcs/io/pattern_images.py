"""Reading a directory of pattern images as one array."""

from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from dmpcs.errors import DmpcsError
from dmpcs.image import format_shape
from dmpcs.io.images import INPUT_SUFFIXES, read_image
from dmpcs.io.npz import check_values


def _list_pattern_files(directory: Path) -> list[Path]:
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in INPUT_SUFFIXES and not path.name.startswith(".")
    ]
    if not paths:
        raise DmpcsError(f"there are no images in {directory}")
    # A preview or a second copy among the patterns would shift every later one.
    if len(suffixes := sorted({path.suffix.lower() for path in paths})) > 1:
        raise DmpcsError(
            f"{directory} contains {' and '.join(suffixes)} files, expected patterns of one format"
        )
    return natsorted(sorted(paths), key=lambda path: path.stem, alg=ns.IGNORECASE)


def read_pattern_images(directory: Path) -> np.ndarray:
    """Return the gray images in `directory` as float32 (pattern, height, width), white being 1.

    They are in natural order of name, so `2.png` precedes `10.png`. Subdirectories are ignored.
    """
    paths = _list_pattern_files(directory)
    shape = (len(paths), *read_image(paths[0]).pixels.shape[:2])
    check_values(shape)
    patterns = np.empty(shape, np.float32)
    for index, path in enumerate(paths):
        pixels = read_image(path).pixels
        if pixels.shape != shape[1:]:
            raise DmpcsError(
                f"{path} is {format_shape(pixels.shape)}, expected {format_shape(shape[1:])}"
            )
        patterns[index] = pixels
    return patterns
