"""`dmpcs reconstruct`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dmpcs.cli import options
from dmpcs.cli.batch import FileTask, is_batch, plan_tasks, run_tasks
from dmpcs.cli.console import open_progress_bar
from dmpcs.errors import DmpcsError

_GROUP_SIZE = 64


def reconstruct(
    sources: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Measurement files or directories; with --rate, images."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="The output file, or a directory for a batch. [default: NAME.recon.png]",
        ),
    ] = None,
    format: Annotated[
        Literal["png", "tif", "npy", "mat", "hdr", "gif"],
        Option(
            help="The output format, unless -o is a file name. Stacks default to npy, and also"
            " take mat, hdr (ENVI) and gif."
        ),
    ] = "png",
    reference: Annotated[
        Path | None,
        Option(
            metavar="IMG|DIR",
            help="The reference image for PSNR and SSIM, or a directory matched by file stem.",
        ),
    ] = None,
    report: options.ReportOption = None,
    uncertainty: Annotated[
        Path | None,
        Option(
            metavar="FILE|DIR",
            help="Also write each pixel's standard deviation: a .npy or .tif file, or a directory"
            " for a batch. It takes about 4 times as long.",
        ),
    ] = None,
    method: Annotated[
        Literal["auto", "dmp", "dun", "amp", "tv", "linear", "inverse", "dgi"],
        Option(help="The solver. auto selects by operator and preset."),
    ] = "auto",
    preset: Annotated[
        Literal["fast", "balanced", "best"], Option(help="The trade-off between time and quality.")
    ] = "balanced",
    steps: Annotated[
        int | None, Option(min=1, help="The step count. [default: the preset's]")
    ] = None,
    weights: options.WeightsOption = None,
    prior: options.PriorOption = None,
    device: options.DeviceOption = "auto",
    rate: Annotated[
        float | None, options.build_rate_option("First sense FILE at this rate: 0.1 or 10%.")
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
    """Reconstruct images, and write a JSON report beside each.

    Example: dmpcs reconstruct y.npz
    """
    from dmpcs.cli.reconstruct_files import FileReconstructor
    from dmpcs.cli.references import ReferenceIndex
    from dmpcs.config import ReconstructionConfig
    from dmpcs.io.image_encoding import check_suffix
    from dmpcs.io.images import find_source_images
    from dmpcs.io.measurements import find_measurements
    from dmpcs.operator_factory import OperatorConfig
    from dmpcs.runtime.devices import select_device
    from dmpcs.sensing import SensingConfig

    operator_config = OperatorConfig(operator, matrix, block, order, layout, seed, mask)
    sensing = None
    if rate is not None or operator_config.files:
        sensing = SensingConfig(operator_config, rate, noise, channels, wavelengths)
    elif seed or operator or noise or channels or wavelengths:
        raise DmpcsError(
            "--operator, --channels, --wavelengths, --seed and --noise require --rate:"
            " a measurement file stores its own"
        )
    config = ReconstructionConfig(
        method, preset, steps, tuple(weights or ()), prior, bool(uncertainty)
    )
    select_device(device)  # A missing GPU is one error, not one for each file.
    references = ReferenceIndex(reference) if reference else None
    is_output_explicit = bool(output) and not is_batch(sources)
    # `--skip-existing` updates outdated results, but not a file that the user named.
    has_named_file = bool(output or report or uncertainty) and not is_batch(sources)
    overwrite = force or (skip_existing and not has_named_file)
    reconstructor = FileReconstructor(
        config, device, sensing, references, report, is_output_explicit, skip_existing, overwrite
    )

    if is_batch(sources):
        if report:
            raise DmpcsError("--report requires one input; dmpcs bench reports on a directory")
        if reference and not reference.is_dir():
            raise DmpcsError(
                f"--reference is {reference}, expected a directory because there are several inputs"
            )
        find_inputs = find_source_images if sensing else find_measurements
        tasks = plan_tasks(sources, find_inputs, output, f".recon.{format}")
        if uncertainty:
            suffix = f".std.recon.{'npy' if format in ('png', 'gif') else format}"
            for task in plan_tasks(sources, find_inputs, uncertainty, suffix, "--uncertainty"):
                task.output.parent.mkdir(parents=True, exist_ok=True)
                reconstructor.std_outputs[task.source] = task.output
        run_tasks(
            tasks,
            reconstructor.process_tasks,
            reconstructor.is_done,
            _GROUP_SIZE,
            reconstructor.metrics,
        )
        return
    task = FileTask(sources[0], output or sources[0].parent / f"{sources[0].stem}.recon.{format}")
    check_suffix(task.output, is_stack=True)  # The input's own formats are checked later.
    if uncertainty:
        reconstructor.std_outputs[task.source] = uncertainty
    if not reconstructor.is_done(task):
        with open_progress_bar("Reconstructing") as update_progress:
            list(reconstructor.process_tasks([task], update_progress))
