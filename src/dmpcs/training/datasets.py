"""Reading directories of images as training and validation sets."""

import hashlib
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dmpcs.errors import DmpcsError
from dmpcs.io.images import find_images, read_image
from dmpcs.training.synthetic_images import generate_image

_MAX_HELD_OUT_COUNT = 8
_IMAGES_PER_SYNTHETIC_IMAGE = 8


@dataclass(frozen=True)
class DatasetSplit:
    """8-bit images, all (height, width) or all (height, width, 3)."""

    training: list[np.ndarray]
    validation: list[np.ndarray]

    def compute_checksum(self) -> str:
        """Return the SHA-256 of the training images' pixels, in hexadecimal."""
        digest = hashlib.sha256()
        for image in self.training:
            digest.update(image.tobytes())
        return digest.hexdigest()

    def generate_synthetic_images(self, seed: int) -> list[np.ndarray]:
        """Return the synthetic images that augment the training set, generated from `seed`."""
        image_count = len(self.training) // _IMAGES_PER_SYNTHETIC_IMAGE
        generators = np.random.default_rng(seed).spawn(image_count)
        is_color = self.training[0].ndim == 3
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            return list(executor.map(partial(generate_image, is_color=is_color), generators))


def _read_8_bit_image(path: Path, is_color: bool) -> np.ndarray | DmpcsError:
    try:
        image = read_image(path)
    except DmpcsError as error:
        return error
    pixels = (image if is_color else image.convert_to_luma()).pixels
    if image.bits > 8:  # High-bit-depth files often use a small part of their range.
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return np.rint(255 * pixels).astype(np.uint8)


def _read_directory(
    directory: Path, is_color: bool, print_warning: Callable[[str], None]
) -> list[np.ndarray]:
    # `read_image` swaps the global warning filters, which threads can restore out of order.
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(torch.get_num_threads()) as executor,
    ):
        read = partial(_read_8_bit_image, is_color=is_color)
        results = list(executor.map(read, find_images(directory)))
    errors = [result for result in results if isinstance(result, DmpcsError)]
    images = [result for result in results if isinstance(result, np.ndarray)]
    if not images:
        raise DmpcsError(f"no image in {directory} can be read: {errors[0]}")
    usable_images = [image for image in images if (image.ndim == 3) == is_color]
    if not usable_images:
        raise DmpcsError(f"{directory} has no color images, expected at least one for --color")
    for error in errors:
        print_warning(f"skipped {error}")
    if gray_count := len(images) - len(usable_images):
        print_warning(f"skipped {gray_count} of {len(images)} images in {directory}: not in color")
    return usable_images


def read_dataset(
    training_directory: Path,
    validation_directory: Path | None,
    is_color: bool,
    print_warning: Callable[[str], None],
) -> DatasetSplit:
    """Decode the images below both directories, on as many threads as torch uses.

    Args:
        training_directory: The training images.
        validation_directory: The validation images, or None to hold out some training images.
        is_color: Whether to keep RGB and skip gray files. Otherwise images become luma.
        print_warning: Receives a message for each file that is skipped.
    """
    read = partial(_read_directory, is_color=is_color, print_warning=print_warning)
    if validation_directory:
        return DatasetSplit(
            validation=read(validation_directory), training=read(training_directory)
        )
    images = read(training_directory)
    if len(images) == 1:
        print_warning(f"{training_directory} has one image, so validation uses the training image")
        return DatasetSplit(images, images)
    stride = max(10, -(-len(images) // _MAX_HELD_OUT_COUNT))
    training_images = [image for index, image in enumerate(images) if index % stride]
    return DatasetSplit(training_images, images[::stride])
