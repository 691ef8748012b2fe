"""`dmpcs sense`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dmpcs.cli import options
from dmpcs.cli.batch import FileTask, is_batch, plan_tasks, run_tasks
from dmpcs.cli.console import print_status
from dmpcs.errors import DmpcsError
from dmpcs.io.atomic_write import check_outputs


def _is_simulated_measurement(path: Path) -> bool:
    """`--skip-existing` overwrites an outdated simulation, but never a camera's measurement."""
    from dmpcs.measurement import load

    try:
        return path.is_file() and not load(path).own_units
    except DmpcsError:
        return False


def sense(
    images: Annotated[
        list[Path], Argument(metavar="IMG...", help="Images or stacks, or directories of them.")
    ],
    rate: options.RateOption = None,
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
    channels: options.ChannelsOption = None,
    wavelengths: options.WavelengthsOption = None,
    seed: options.SeedOption = 0,
    noise: options.NoiseOption = 0.0,
    skip_existing: options.SkipExistingOption = False,
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Simulate compressive measurements of images.

    Example: dmpcs sense img.png --rate 0.1
    """
    if rate is None and not (matrix or order or mask):
        raise DmpcsError("--rate is required, such as --rate 0.1 or --rate 10%")
    from dmpcs.io.images import find_source_images
    from dmpcs.io.stacks import read_image_or_stack
    from dmpcs.operator_factory import OperatorConfig
    from dmpcs.sensing import SensingConfig

    operator_config = OperatorConfig(operator, matrix, block, order, layout, seed, mask)
    sensing = SensingConfig(operator_config, rate, noise, channels, wavelengths)

    def process_tasks(tasks: Sequence[FileTask]) -> Iterator[FileTask]:
        for task in tasks:
            overwrite = force or (skip_existing and _is_simulated_measurement(task.output))
            check_outputs([task.output], overwrite, inputs=[task.source, *sensing.files])
            measurement = sensing.simulate_measurement(read_image_or_stack(task.source, channels))
            measurement.save(task.output, overwrite)
            print_status(
                f"Wrote {task.output}: {len(measurement.y):,} measurements,"
                f" rate {measurement.rate:.4g}"
            )
            yield task

    def is_done(task: FileTask) -> bool:
        return skip_existing and task.is_up_to_date()

    if is_batch(images):
        run_tasks(plan_tasks(images, find_source_images, output, ".npz"), process_tasks, is_done)
    elif not is_done(task := FileTask(images[0], output or Path("y.npz"))):
        list(process_tasks([task]))
