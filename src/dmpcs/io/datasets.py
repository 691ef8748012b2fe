"""Locating the standard test sets, and downloading those that are not cached."""

import os
from pathlib import Path

import pooch

from dmpcs.errors import DmpcsError
from dmpcs.io.images import find_images

_GITHUB = "https://raw.githubusercontent.com"
_DNCNN = f"{_GITHUB}/cszn/DnCNN/e93b27812d3ff523a3a79d19e5e50d233d7a8d0a/testsets"
_ISTANET = f"{_GITHUB}/jianzhangcs/ISTA-Net-PyTorch/f69904068fe1417d149992f8b5c10bc4e24c5feb"
_SELFEXSR = f"{_GITHUB}/jbhuang0604/SelfExSR/8f6dd8c1d20cb7e8792a7177b4f6fd677633f598"
DATASET_URLS = {
    "set11": f"{_ISTANET}/data/Set11/",
    "set5": f"{_DNCNN}/Set5/",
    "set14": f"{_DNCNN}/Set14/",
    "bsd68": f"{_DNCNN}/BSD68/",
    "urban100": f"{_SELFEXSR}/data/Urban100/image_SRF_4/",
}
REGISTRY_DIRECTORY = Path(__file__).with_name("registries")
"""Contains each dataset's file names and SHA-256 hashes."""
_RETRY_COUNT = 2
_TIMEOUT_SECONDS = 30  # To connect, and between two received packets.


def _fetch_dataset(name: str) -> list[Path]:
    """Return a dataset's files in the user's cache, downloading missing or corrupt ones."""
    store = pooch.create(
        pooch.os_cache("dmpcs") / name, DATASET_URLS[name], retry_if_failed=_RETRY_COUNT
    )
    store.load_registry(REGISTRY_DIRECTORY / f"{name}.txt")
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        return [Path(store.fetch(file, downloader=downloader)) for file in sorted(store.registry)]
    except (OSError, ValueError) as error:
        cause = "SHA-256 mismatch" if type(error) is ValueError else type(error).__name__
        raise DmpcsError(
            f"could not download {name} ({cause}): put its {len(store.registry)} files from"
            f" {DATASET_URLS[name]} in {store.abspath}, or in $DMPCS_DATA/{name}"
        ) from error


def find_dataset(dataset: str) -> list[Path]:
    """Return the image paths of `dataset`: the name of a test set, or a directory."""
    name = dataset.lower()
    if name not in DATASET_URLS:
        if not Path(dataset).is_dir():
            raise DmpcsError(
                f"dataset is {dataset!r}, expected a directory or one of {', '.join(DATASET_URLS)}"
            )
        return find_images(Path(dataset))
    data_directory = os.environ.get("DMPCS_DATA")
    if data_directory and Path(data_directory, name).is_dir():
        return find_images(Path(data_directory, name))
    return _fetch_dataset(name)
