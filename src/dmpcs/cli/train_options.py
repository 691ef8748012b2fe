"""The options that the `dmpcs train` commands share."""

from pathlib import Path
from typing import Annotated

from typer import CallbackParam, Option

from dmpcs.errors import DmpcsError


def validate_batch_size(parameter: CallbackParam, batch_size: int | None) -> int | None:
    """Return `batch_size`, the value of `parameter`, if the four scale factors divide it."""
    if batch_size is not None and (batch_size < 1 or batch_size % 4):
        raise DmpcsError(f"{parameter.opts[0]} is {batch_size}, expected a multiple of 4 above 0")
    return batch_size


def build_batch_option(help_text: str) -> object:
    """Build the annotation of an option that is a number of crops."""
    return Option(metavar="N", callback=validate_batch_size, help=help_text)


BatchOption = Annotated[
    int | None, build_batch_option("Crops per step, a multiple of 4. Use more on a GPU.")
]
CompileOption = Annotated[
    bool, Option("--compile", help="Use torch.compile and CUDA graphs, for long runs on a GPU.")
]
CropSizeOption = Annotated[
    int | None, Option(min=32, metavar="PIXELS", help="The height and width of a training crop.")
]
DataDirectoryOption = Annotated[
    Path, Option(metavar="DIR", help="The training images, including subdirectories.")
]
FinalLearningRateOption = Annotated[
    float | None, Option(help="The learning rate at the end of the run. [default: 0]")
]
InitialNetworkOption = Annotated[
    str | None,
    Option(metavar="shipped|FILE", help="A network to fine-tune, or a gray prior to build one on."),
]
LearningRateOption = Annotated[float, Option(help="The peak value, for pretrained parameters.")]
MinutesOption = Annotated[float | None, Option(help="The time limit.")]
OutputOption = Annotated[Path, Option("--output", "-o", help="The weights file to write.")]
StepLimitOption = Annotated[
    int | None, Option(help="The limit in optimizer steps, which makes a run reproducible.")
]
ValidationDirectoryOption = Annotated[
    Path | None, Option(metavar="DIR", help="The validation images. [default: part of --data]")
]
