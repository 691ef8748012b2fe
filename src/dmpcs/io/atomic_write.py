"""Atomic writes that overwrite a file only on request, and never an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dmpcs.errors import DmpcsError


def resolve_path(path: Path) -> Path:
    """Return the real path. Unlike `Path.resolve` before Python 3.13, accept a symlink loop."""
    return Path(os.path.realpath(path))


def _build_exists_error(path: Path) -> DmpcsError:
    return DmpcsError(f"{path} already exists: choose another output, or use --force")


def check_outputs(outputs: Iterable[Path], force: bool, inputs: Iterable[Path] = ()) -> None:
    """Reject `outputs` that are unwritable, are among `inputs`, or exist without `force`.

    Call it before a long computation, so that the computation is not wasted.
    """
    existing_inputs = [path for path in inputs if path.exists()]
    real_paths = set()
    for path in outputs:
        if resolve_path(path) in real_paths:
            raise DmpcsError(f"{path} is the path of two outputs")
        real_paths.add(resolve_path(path))
        if not path.parent.is_dir():
            raise DmpcsError(f"cannot write {path}: there is no directory {path.parent}")
        if path.exists() and any(map(path.samefile, existing_inputs)):
            raise DmpcsError(f"{path} is an input, and is never overwritten: choose another output")
        if path.exists() and not path.is_file():
            raise DmpcsError(f"cannot write {path}: it is a directory or a device")
        if os.path.lexists(path) and not force:
            raise _build_exists_error(path)
        if not os.access(path.parent, os.W_OK):
            raise DmpcsError(f"cannot write {path}: its directory is read-only")


def _build_temporary_path(path: Path) -> Path:
    return path.with_name(f".dmpcs-{secrets.token_hex(8)}.part")


def _publish_exclusively(temporary_path: Path, path: Path) -> None:
    """Give a file its final name, or raise `FileExistsError` if another writer has taken it."""
    try:
        path.hardlink_to(temporary_path)
    except FileExistsError:
        raise
    except OSError:  # exFAT and some network file systems have no hard links.
        path.touch(exist_ok=False)
        temporary_path.replace(path)


def write_outputs(contents: Mapping[Path, bytes | Iterable[bytes]], force: bool) -> None:
    """Write every file of `contents` under a temporary name, and then rename them all.

    Without `force`, exactly one of several concurrent writers of a path succeeds.
    """
    check_outputs(contents, force)
    temporary_paths = {path: _build_temporary_path(path) for path in contents}
    try:
        for path, temporary_path in temporary_paths.items():
            with temporary_path.open("xb") as file:
                content = contents[path]
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
        with ExitStack() as rollback:
            for path, temporary_path in temporary_paths.items():
                if force:
                    temporary_path.replace(path)
                else:
                    _publish_exclusively(temporary_path, path)
                    rollback.callback(path.unlink)
            rollback.pop_all()
    except FileExistsError:
        raise _build_exists_error(path) from None
    except OSError as error:
        raise DmpcsError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def check_new_directory(path: Path) -> None:
    """Reject an existing `path`. A directory may contain anything, so it is never overwritten."""
    if os.path.lexists(path):
        raise DmpcsError(f"{path} already exists: choose a new directory")
    check_outputs([path], force=False)


@contextmanager
def write_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory, and rename it to `path` if the block succeeds."""
    temporary_directory = _build_temporary_path(path)
    try:
        temporary_directory.mkdir()
        yield temporary_directory
        temporary_directory.rename(path)
    except OSError as error:
        raise DmpcsError(f"cannot write {path}: {error.strerror}") from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
