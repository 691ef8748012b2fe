"""The exception for user-facing errors, and helpers that format its message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DmpcsError(ValueError):
    """Invalid input or a missing resource, described in one line."""


def escape_control_characters(text: str) -> str:
    """Replace the non-printable characters of `text` with their escape sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation in Python, NumPy or torch.

    torch raises `OutOfMemoryError` on CUDA and a plain `RuntimeError` on the CPU. Both are
    recognized by name, so that the command line need not import torch.
    """
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error))
    )


@contextmanager
def wrap_read_errors(path: Path, expected: str) -> Iterator[None]:
    """Convert any error raised while `path` is decoded to a `DmpcsError` that names `path`.

    `expected` describes the content, such as "an image". Decoders raise many exception types
    on corrupt input, so all are caught, except for failed allocations.
    """
    try:
        yield
    except DmpcsError as error:
        raise DmpcsError(f"{path}: {error}") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if isinstance(error, FileNotFoundError):
            raise DmpcsError(f"{path}: No such file or directory") from error
        if isinstance(error, OSError) and error.filename:
            raise DmpcsError(f"{path}: {error.strerror}") from error
        raise DmpcsError(f"{path} is corrupt, or is not {expected} ({error})") from error
