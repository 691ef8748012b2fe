"""The command line. Commands import torch when they run, so that --help is fast."""

import gc
import io
import re
import signal
import sys
from typing import Annotated, NoReturn

import typer

from dmpcs import __version__
from dmpcs.cli import bench, demo, import_readings, info, patterns, reconstruct, sense, train
from dmpcs.cli.console import QUIET, describe_error, print_error

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(sense.sense)
app.command()(reconstruct.reconstruct)
app.command()(bench.bench)
app.command("import")(import_readings.import_readings)
app.command()(patterns.patterns)
app.add_typer(train.app, name="train")
app.command()(info.info)
app.command()(demo.demo)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Reconstruct images from compressive measurements by Diffusion Message Passing."""
    if version or not context.invoked_subcommand:
        print(f"dmpcs {__version__}" if version else context.get_help())
        raise typer.Exit


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print_error(f"error: {message}")
    sys.exit(exit_code)


def _format_usage_error(error: typer.TyperException) -> str:
    """Return Typer's message without the phrases of Pydantic, which Typer validates with."""
    message = re.sub(r"Value error, |, unable to parse .*", "", error.format_message())
    if message.startswith("No such command") and (context := getattr(error, "ctx", None)):
        message += f" The commands are {', '.join(context.command.commands)}."
    return message.replace("Input should be", "it must be")


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command in `arguments`. Invalid input prints one line and exits non-zero."""
    QUIET.set(False)
    try:
        sys.exit(app(arguments, prog_name="dmpcs", standalone_mode=False))
    except typer.TyperException as error:
        _exit_with_error(_format_usage_error(error), 2)
    except Exception as error:
        if (message := describe_error(error)) is None:
            raise
        _exit_with_error(message)


def run() -> NoReturn:
    """Configure the process and run `main`. This is the console script's entry point."""
    # Unwind the stack on SIGTERM, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names may not be encodable.
    gc.set_threshold(500_000)  # Collecting while torch is imported would take 0.4 s.
    try:
        main()
    finally:
        gc.freeze()
