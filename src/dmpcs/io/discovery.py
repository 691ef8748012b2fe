"""Recursive search for input files."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from dmpcs.errors import DmpcsError


def _walk_directory(
    directory: Path, suffixes: Collection[str], ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield the matching paths. `ancestors` are the real paths of the directories being walked."""
    real_path = directory.resolve()
    if any(ancestor.is_relative_to(real_path) for ancestor in ancestors):
        return  # A symlink to an enclosing directory would be walked forever.
    for path in directory.iterdir():
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            if path.suffix.lower() in suffixes and (path.is_file() or not path.exists()):
                yield path
        elif os.access(path, os.R_OK | os.X_OK):
            yield from _walk_directory(path, suffixes, (*ancestors, real_path))
        else:
            yield path


def find_files(directory: Path, suffixes: Collection[str], description: str) -> list[Path]:
    """Return the sorted files below `directory` with one of the lowercase `suffixes`.

    Symlinks are followed and hidden entries are omitted. Broken symlinks and unreadable
    subdirectories are included, so that reading them reports the error. `description` names
    the files in the error for an empty result.
    """
    if not directory.is_dir():
        raise DmpcsError(f"{directory} is not a directory")
    paths = sorted(_walk_directory(directory, suffixes))
    if not paths:
        raise DmpcsError(f"there are no {description} in {directory}")
    return paths
