"""The directory layout that saved and compared files share: `DIR/<rate>/<image stem>.<suffix>`."""

import re
from collections.abc import Sequence
from pathlib import Path

from dmpcs.benchmark.dataset import DatasetImage
from dmpcs.errors import DmpcsError


def build_file_key(sampling_rate: float, image: DatasetImage) -> str:
    """Return `<rate>/<image stem>`, such as `0.1/house`."""
    return f"{sampling_rate:g}/{image.stem}"


def parse_file_key(relative_path: Path) -> str:
    """Return the key of a file whose rate may be spelled `0.1`, `0.10` or `10%`."""
    key = relative_path.with_suffix("").as_posix()
    match = re.fullmatch(r"(\d*\.?\d+)(%?)/(.*)", key, re.DOTALL)
    return f"{float(match[1]) / (100 if match[2] else 1):g}/{match[3]}" if match else key


def validate_unique_stems(images: Sequence[DatasetImage]) -> None:
    """Reject `images` if two of them would share a file."""
    images_by_stem: dict[str, DatasetImage] = {}
    for image in images:
        if (first := images_by_stem.setdefault(image.stem, image)) is not image:
            raise DmpcsError(
                f"--dataset contains {first.name} and {image.name},"
                " expected distinct stems to name saved or compared files"
            )


def validate_outside_dataset(
    option_name: str, directory: Path, images: Sequence[DatasetImage]
) -> None:
    """Reject a `directory` of reconstructions that would be loaded as part of the dataset."""
    root = images[0].root.resolve()
    if directory.resolve().is_relative_to(root):
        raise DmpcsError(
            f"{option_name} is {directory}, expected a directory outside the dataset {root}:"
            " its images would be scored as references"
        )
