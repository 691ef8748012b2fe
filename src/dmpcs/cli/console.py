"""Console output: status lines, errors and a progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dmpcs.errors import DmpcsError, escape_control_characters, is_out_of_memory

QUIET = ContextVar("quiet", default=False)


def print_status(message: str) -> None:
    """Print `message` to stdout, unless `--quiet` is set."""
    if not QUIET.get():
        print(escape_control_characters(message), flush=True)


def print_error(message: str) -> None:
    """Print `message` to stderr as one line."""
    print(escape_control_characters(" ".join(message.split())), file=sys.stderr, flush=True)


def describe_error(error: Exception) -> str | None:
    """Return the user-facing message of `error`, or None if it indicates a bug in dmpcs."""
    if is_out_of_memory(error):
        return "out of memory: use a smaller image, or a device with more memory"
    return str(error) if isinstance(error, DmpcsError | OSError) else None


@contextmanager
def open_progress_bar(label: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of (completed, total) that updates a progress bar on a terminal."""
    if QUIET.get() or not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # By default rich redirects stdout to the bar's terminal, even when stdout is a pipe.
    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(label, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)
