"""`dmpcs import`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dmpcs.cli import options
from dmpcs.cli.batch import FileTask, is_batch, plan_tasks, run_tasks
from dmpcs.cli.console import print_status
from dmpcs.errors import DmpcsError
from dmpcs.io.atomic_write import check_outputs, resolve_path
from dmpcs.io.discovery import find_files


def _parse_window(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*:\s*(\d+)\s*", text)):
        raise DmpcsError(f"--window is {text!r}, expected start:stop such as 3:10")
    return int(match[1]), int(match[2])


def _find_inputs(directory: Path, is_binary: bool, excluded: Sequence[Path]) -> list[Path]:
    """Return the raw files in `directory`. An .npz there is taken for an earlier output."""
    from dmpcs.acquisition.streams import STREAM_SUFFIXES
    from dmpcs.io.arrays import ARRAY_SUFFIXES

    suffixes = STREAM_SUFFIXES if is_binary else set(ARRAY_SUFFIXES) - {".npz"}
    excluded_paths = set(map(resolve_path, excluded))
    paths = find_files(directory, suffixes, "files of raw measurements")
    return [path for path in paths if resolve_path(path) not in excluded_paths]


def import_readings(
    readings: Annotated[
        list[str],
        Argument(metavar="READINGS...", help="Arrays or tables as FILE[:NAME], or directories."),
    ],
    shape: options.ShapeOption = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="The output file, or a directory for a batch. [default: y.npz]"
        ),
    ] = None,
    operator: options.OperatorOption = None,
    matrix: options.MatrixOption = None,
    block: options.BlockOption = None,
    order: options.OrderOption = None,
    mask: options.MaskOption = None,
    layout: options.LayoutOption = "row",
    seed: options.SeedOption = 0,
    patterns: Annotated[
        Path | None, Option(metavar="FILE", help="The description from `dmpcs patterns`.")
    ] = None,
    pairs: Annotated[
        bool, Option("--pairs", help="Positive and negative values: interleaved, or Mx2.")
    ] = False,
    phases: options.PhasesOption = None,
    dark: Annotated[float, Option(metavar="V", help="Subtract this from every value.")] = 0.0,
    skip: Annotated[int, Option(min=0, metavar="N", help="Drop the first N values.")] = 0,
    invert: Annotated[bool, Option("--invert", help="More light gives a lower value.")] = False,
    rate: Annotated[
        float | None, options.build_rate_option("Keep the first measurements, up to this rate.")
    ] = None,
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="Read headerless binary: float64, int16, >u2, ...")
    ] = None,
    samples: Annotated[
        int, Option(min=1, metavar="N", help="Average N consecutive samples per pattern.")
    ] = 1,
    window: Annotated[
        str | None, Option(metavar="A:B", help="Average only samples A to B-1, counted from 0.")
    ] = None,
    repeats: Annotated[
        int, Option(min=1, metavar="N", help="Average N complete acquisitions.")
    ] = 1,
    channels: options.ChannelsOption = None,
    frames: Annotated[
        int | None, Option(min=1, metavar="N", help="Split one stream into N video frames.")
    ] = None,
    wavelengths: options.WavelengthsOption = None,
    noise: Annotated[
        float | None,
        Option(metavar="SIGMA", help="The standard deviation of a value. [default: estimated]"),
    ] = None,
    check: Annotated[
        bool, Option(help="Detect the order, correct drift and outliers, and reject a mismatch.")
    ] = True,
    skip_existing: options.SkipExistingOption = False,
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Validate and correct a camera's raw measurements, and write measurement files.

    Example: dmpcs import readings.csv --shape 64x64 --operator hadamard --pairs
    """
    from dmpcs.acquisition.config import AcquisitionConfig
    from dmpcs.acquisition.importer import import_measurements
    from dmpcs.acquisition.phase_shifting import parse_phases
    from dmpcs.io.arrays import split_source
    from dmpcs.io.stacks import read_wavelengths
    from dmpcs.operator_factory import OperatorConfig

    operator_config = OperatorConfig(operator, matrix, block, order, layout, seed, mask)
    config = AcquisitionConfig(
        pairs=pairs,
        phases=parse_phases(phases) if phases else None,
        dark=dark,
        skip=skip,
        invert=invert,
        noise=noise,
        check=check,
        rate=rate,
        dtype=dtype,
        samples=samples,
        window=_parse_window(window) if window else None,
        repeats=repeats,
        channels=channels,
        frames=frames,
        wavelengths=read_wavelengths(wavelengths),
    )
    image_shape = options.parse_shape(shape) if shape else None
    pattern_files = [*operator_config.files, *filter(None, [patterns])]
    pattern_files += [split_source(wavelengths)[0]] if wavelengths else []
    sources: dict[Path, str] = {}
    for source in readings:
        if sources.setdefault(split_source(source)[0], source) != source:
            raise DmpcsError(f"{source} is a second array of one file: import it with its own -o")

    def process_tasks(tasks: Sequence[FileTask]) -> Iterator[FileTask]:
        for task in tasks:
            check_outputs([task.output], force, [task.source, *pattern_files])
            source = sources.get(task.source, task.source)
            measurement = import_measurements(
                source, image_shape, operator_config, patterns, config
            )
            measurement.save(task.output, force)
            parts = [f"{len(measurement.y):,} measurements", f"rate {measurement.rate:.4g}"]
            if (channel_count := measurement.operator.channel_count) > 1:
                channel_noun = measurement.channel_type if measurement.is_stack else "channels"
                parts.append(f"{channel_count:,} {channel_noun}")
            summary = f"Wrote {task.output}: {', '.join(parts)}"
            print_status("; ".join([summary, *measurement.corrections]))
            yield task

    def is_done(task: FileTask) -> bool:
        return skip_existing and task.is_up_to_date()

    if is_batch(paths := list(sources)):
        tasks = plan_tasks(
            paths, lambda path: _find_inputs(path, bool(dtype), pattern_files), output, ".npz"
        )
        run_tasks(tasks, process_tasks, is_done)
    elif not is_done(task := FileTask(paths[0], output or Path("y.npz"))):
        list(process_tasks([task]))
