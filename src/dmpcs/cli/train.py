"""`dmpcs train`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option, Typer

from dmpcs.cli import options, train_options
from dmpcs.cli.console import open_progress_bar, print_error, print_status
from dmpcs.errors import DmpcsError
from dmpcs.io.atomic_write import check_outputs

if TYPE_CHECKING:
    from dmpcs.io.weights import LoadedModel
    from dmpcs.models.registry import ModelRole
    from dmpcs.operator_factory import OperatorConfig
    from dmpcs.operators.specs import SensingMatrixSpec
    from dmpcs.training.loop import TrainingRun

_FINE_TUNING_LEARNING_RATE = 0.0005
_BLOCK_CROP_SIZE = 64

app = Typer(help="Train a model on your own images.", rich_markup_mode=None)


def _read_initial_weights(init: str, bundled_role: "ModelRole") -> "LoadedModel":
    from dmpcs.io.weights import read_weights
    from dmpcs.models.registry import BUNDLED_WEIGHTS

    return read_weights(BUNDLED_WEIGHTS[bundled_role] if init == "shipped" else Path(init))


def _execute_run(
    run: "TrainingRun", data: Path, val: Path | None, device_name: str, force: bool
) -> None:
    from dmpcs.io.images import find_images
    from dmpcs.runtime import distributed
    from dmpcs.runtime.devices import select_device
    from dmpcs.training.datasets import read_dataset
    from dmpcs.training.loop import run_training

    device, task = select_device(device_name), run.initialize_task()
    input_paths = [path for root in (data, val) if root for path in find_images(root)]
    input_paths += [run.initial_weights.path] if run.initial_weights else []
    check_outputs(output_paths := run.get_output_paths(task), force, input_paths)
    with distributed.open_process_group(), open_progress_bar("Training") as update_progress:
        dataset = read_dataset(data, val, task.model.config.is_chroma, print_error)
        for step_count, fraction, psnrs in run_training(run, task, dataset, device, force):
            update_progress(fraction, 1)
            if scores := [f"{key.replace('_', ' ')} PSNR {psnrs[key]:.2f} dB" for key in psnrs]:
                print_status(f"Step {step_count} ({fraction:.0%}): {', '.join(scores)}")
    if distributed.get_rank() == 0:
        print_status(f"Wrote {' and '.join(map(str, output_paths))}")


@app.command("prior")
def train_prior(
    data: train_options.DataDirectoryOption,
    output: train_options.OutputOption,
    minutes: train_options.MinutesOption = None,
    steps: train_options.StepLimitOption = None,
    val: train_options.ValidationDirectoryOption = None,
    init: Annotated[
        str | None, Option(metavar="shipped|FILE", help="The initial weights. [default: random]")
    ] = None,
    learning_rate: Annotated[
        float | None,
        Option(help=f"The peak value. [default: 0.008; {_FINE_TUNING_LEARNING_RATE} with --init]"),
    ] = None,
    final_learning_rate: train_options.FinalLearningRateOption = None,
    depths: Annotated[
        str | None, Option(metavar="2,2,4", help="Residual blocks per level; can add to --init.")
    ] = None,
    widths: Annotated[str | None, Option(metavar="32,64,128", help="Channels per level.")] = None,
    is_color: Annotated[
        bool, Option("--colour", "--color", help="Train the prior for chroma, not for luma.")
    ] = False,
    batch: train_options.BatchOption = None,
    crop_size: train_options.CropSizeOption = None,
    is_compiled: train_options.CompileOption = False,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "auto",
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Train the prior. The same command resumes an interrupted run.

    Example: dmpcs train prior --data images --minutes 30 --init shipped -o my.safetensors
    """
    from dmpcs.training.config import BatchConfig, TrainingConfig
    from dmpcs.training.denoiser_task import build_denoiser_task
    from dmpcs.training.loop import TrainingRun

    if learning_rate is None:
        learning_rate = _FINE_TUNING_LEARNING_RATE if init else TrainingConfig.learning_rate
    config = TrainingConfig(minutes, steps, seed, learning_rate, final_learning_rate)
    initial_weights = _read_initial_weights(init, "color" if is_color else "gray") if init else None
    build_task = partial(
        build_denoiser_task,
        initial_weights,
        is_color,
        BatchConfig(batch, crop_size),
        options.parse_number_list(depths, int, "--depths", "2,3,6") if depths else None,
        options.parse_number_list(widths, int, "--widths", "48,96,192") if widths else None,
    )
    run = TrainingRun(build_task, config, initial_weights, output, is_compiled)
    _execute_run(run, data, val, device, force)


def _build_crop_spec(
    config: "OperatorConfig", shape: str | None, rate: float | None, crop_size: int | None
) -> "SensingMatrixSpec | None":
    """Return the operator on a training crop, or None for `spectral`, whose rate is random."""
    if config.kind == "spectral":
        if shape or rate:
            raise DmpcsError("--shape and --rate require --matrix, --operator or --learn-matrix")
        return None
    if config.block:
        size = -(-(crop_size or _BLOCK_CROP_SIZE) // config.block) * config.block
        spec = config.build_spec_for_rate((size, size), rate)
    elif not shape:
        raise DmpcsError("the pattern size is missing: set --block or --shape")
    elif crop_size:
        raise DmpcsError(f"--crop-size is {crop_size}, but --shape {shape} sets the crop size")
    else:
        spec = config.build_spec_for_rate(options.parse_shape(shape), rate)
    return cast("SensingMatrixSpec", spec)


@app.command("unfolded")
def train_unfolded(
    data: train_options.DataDirectoryOption,
    output: train_options.OutputOption,
    steps: Annotated[
        int | None, Option(min=1, max=32, metavar="K", help="Denoiser evaluations. [default: 3]")
    ] = None,
    freeze_prior: Annotated[
        bool, Option("--freeze-prior", help="Keep the denoiser fixed: DMP-DUN, not DMP-DUN+.")
    ] = False,
    minutes: train_options.MinutesOption = None,
    updates: train_options.StepLimitOption = None,
    val: train_options.ValidationDirectoryOption = None,
    init: train_options.InitialNetworkOption = None,
    any_matrix: Annotated[
        bool, Option("--any-matrix", help="Train the general network, on random operators.")
    ] = False,
    learn_matrix: Annotated[
        bool, Option("--learn-matrix", help="Also learn a sensing matrix, for --block and --rate.")
    ] = False,
    operator: options.OperatorOption = None,
    matrix: options.MatrixOption = None,
    block: options.BlockOption = None,
    order: options.OrderOption = None,
    layout: options.LayoutOption = "row",
    rate: options.RateOption = None,
    shape: options.ShapeOption = None,
    learning_rate: train_options.LearningRateOption = _FINE_TUNING_LEARNING_RATE,
    final_learning_rate: train_options.FinalLearningRateOption = None,
    batch: train_options.BatchOption = None,
    crop_size: train_options.CropSizeOption = None,
    is_compiled: train_options.CompileOption = False,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "auto",
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Train an unfolded network. The same command resumes an interrupted run.

    The default is DMP-DUN+, for the spectral operator. With options that select another
    operator, it fine-tunes the general network to that operator.

    Example: dmpcs train unfolded --data images --steps 3 --minutes 30 -o my.safetensors
    """
    from dmpcs.operator_factory import OperatorConfig
    from dmpcs.training.config import BatchConfig, TrainingConfig
    from dmpcs.training.loop import TrainingRun
    from dmpcs.training.network_tasks import build_general_task, build_unfolded_task

    if (minutes is None) == (updates is None):
        raise DmpcsError("expected exactly one limit: --minutes or --updates")
    config = TrainingConfig(minutes, updates, seed, learning_rate, final_learning_rate)
    operator_config = OperatorConfig(
        "gaussian" if learn_matrix else operator, matrix, block, order, layout, seed
    )
    if learn_matrix and (operator or not block or not rate):
        raise DmpcsError("--learn-matrix requires --block and --rate, and no other operator")
    spec = _build_crop_spec(operator_config, shape, rate, crop_size)
    is_general = any_matrix or spec is not None
    if any_matrix and spec:
        raise DmpcsError(f"the operator is {spec.kind}, but --any-matrix samples its own operators")
    if is_general and steps:
        raise DmpcsError(f"--steps is {steps}, but the general network is recurrent: omit --steps")
    network_role: ModelRole = "general" if is_general else "unfolded"
    weights = _read_initial_weights(init or "shipped", network_role if init or spec else "gray")
    check_outputs([output], force, operator_config.files)
    arguments = weights, BatchConfig(batch, crop_size)
    if is_general:
        build_task = partial(build_general_task, *arguments, spec, learn_matrix, freeze_prior)
    else:
        build_task = partial(build_unfolded_task, *arguments, steps, freeze_prior)
    run = TrainingRun(build_task, config, weights, output, is_compiled)
    _execute_run(run, data, val, device, force)


@app.command("joint")
def train_joint(
    data: train_options.DataDirectoryOption,
    output: train_options.OutputOption,
    minutes: train_options.MinutesOption = None,
    steps: train_options.StepLimitOption = None,
    val: train_options.ValidationDirectoryOption = None,
    init: train_options.InitialNetworkOption = None,
    learning_rate: train_options.LearningRateOption = _FINE_TUNING_LEARNING_RATE,
    final_learning_rate: train_options.FinalLearningRateOption = None,
    batch: Annotated[
        int | None, train_options.build_batch_option("Crops to reconstruct per step. [default: 4]")
    ] = None,
    denoising_batch: Annotated[
        int | None,
        train_options.build_batch_option("Crops to denoise per step. [default: 3 times --batch]"),
    ] = None,
    crop_size: train_options.CropSizeOption = None,
    is_compiled: train_options.CompileOption = False,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "auto",
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Train one model as the prior and the general network, for every operator.

    Example: dmpcs train joint --data images --minutes 30 -o my.safetensors
    """
    from dmpcs.training.config import BatchConfig, TrainingConfig
    from dmpcs.training.loop import TrainingRun
    from dmpcs.training.network_tasks import build_joint_task

    config = TrainingConfig(minutes, steps, seed, learning_rate, final_learning_rate)
    weights = _read_initial_weights(init or "shipped", "general" if init else "gray")
    build_task = partial(build_joint_task, weights, BatchConfig(batch, crop_size), denoising_batch)
    run = TrainingRun(build_task, config, weights, output, is_compiled)
    _execute_run(run, data, val, device, force)
