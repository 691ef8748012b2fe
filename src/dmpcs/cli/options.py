"""Options that several commands share, and their parsers."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from typer import BadParameter, Option

from dmpcs.cli.console import QUIET
from dmpcs.errors import DmpcsError

Number = TypeVar("Number", int, float)


def parse_rate(text: str | float) -> float:
    """Parse a sampling rate written as a fraction (`0.1`) or as a percentage (`10%`).

    The range is validated where the rate is used.
    """
    number = str(text).strip()
    try:
        return float(Decimal(number.removesuffix("%")) / (100 if number.endswith("%") else 1))
    except ArithmeticError:
        raise BadParameter(f"expected a sampling rate such as 0.1 or 10%, got {text!r}") from None


def parse_rate_list(text: str, option_name: str) -> tuple[float, ...]:
    """Parse the comma-separated sampling rates in `text`, the value of `option_name`."""
    return parse_number_list(text, parse_rate, option_name, "0.1,0.25 or 10%,25%")


def parse_shape(text: str) -> tuple[int, int]:
    """Parse `HxW` as (height, width) in pixels."""
    match = re.fullmatch(r"\s*0*([1-9]\d*)\s*[xX\N{MULTIPLICATION SIGN}*,]\s*0*([1-9]\d*)\s*", text)
    if not match:
        raise DmpcsError(f"--shape is {text!r}, expected rows x columns such as 48x64")
    return int(match[1]), int(match[2])


def parse_number_list(
    text: str, parse_number: Callable[[str], Number], option_name: str, example: str
) -> tuple[Number, ...]:
    """Parse the comma-separated, non-negative numbers in `text` with `parse_number`.

    `option_name` and `example`, a valid value, appear in the error message.
    """
    try:
        values = tuple(map(parse_number, text.split(",")))
        if min(values) < 0:
            raise ValueError
    except (ValueError, BadParameter):
        raise DmpcsError(
            f"{option_name} is {text!r}, expected non-negative numbers such as {example}"
        ) from None
    return values


def build_rate_option(help_text: str) -> object:
    """Build the annotation of a `--rate` option that accepts `0.1` and `10%`."""
    return Option(parser=parse_rate, metavar="RATE", help=help_text)


def _set_quiet(is_quiet: bool) -> bool:
    QUIET.set(is_quiet)
    return is_quiet


BlockOption = Annotated[
    int | None, Option(metavar="B", help="Apply BxB patterns to each block of the image.")
]
ChannelsOption = Annotated[
    Literal["rgb", "bands", "frames"] | None,
    Option(help="What the channel axis holds. [default: rgb for 3 channels, else bands]"),
]
DeviceOption = Annotated[Literal["auto", "cpu", "cuda"], Option(help="The compute device.")]
ForceOption = Annotated[bool, Option("--force", help="Overwrite existing outputs.")]
LayoutOption = Annotated[
    Literal["row", "column"], Option(help="Flattened patterns are row-major or column-major.")
]
MaskOption = Annotated[
    str | None,
    Option(metavar="FILE", help="The frequencies that fourier samples, or the pixels for mask."),
]
MatrixOption = Annotated[
    str | None,
    Option(
        metavar="FILE|DIR",
        help="A custom sensing matrix (MxN, MxHxW or HxWxM), or a directory of pattern images.",
    ),
]
NoiseOption = Annotated[
    float,
    Option(
        metavar="SIGMA",
        help="Add Gaussian noise of this standard deviation to each measurement (white is 1).",
    ),
]
OperatorOption = Annotated[
    Literal["spectral", "gaussian", "hadamard", "dct", "fourier", "mask"] | None,
    Option(help="The sensing operator. [default: spectral]"),
]
OrderOption = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="For hadamard: zigzag (default; `import` detects it), diagonal, cake, walsh, sequency,"
        " natural and others. For fourier: circular (default), diamond, spiral, random, radial.",
    ),
]
PhasesOption = Annotated[
    str | None,
    Option(
        metavar="N|DEGREES",
        help="For fourier: each frequency's phase shifts, as 3, 4 or a list such as 0,180,90,270.",
    ),
]
PriorOption = Annotated[
    str | None,
    Option(metavar="NAME|DIR", help="A diffusers model as the prior, for the gaussian operator."),
]
QuietOption = Annotated[
    bool, Option("--quiet", "-q", callback=_set_quiet, help="Print errors only.")
]
RateOption = Annotated[
    float | None,
    build_rate_option("Sampling rate: measurements per pixel and channel, such as 0.1 or 10%."),
]
ReportOption = Annotated[Path | None, Option(metavar="FILE.html", help="Write an HTML report.")]
SeedOption = Annotated[int, Option(min=0, max=2**32 - 1, help="The random seed.")]
SHAPE_OPTION = Option(metavar="HxW", help="The image height and width in pixels.")
ShapeOption = Annotated[str | None, SHAPE_OPTION]
SkipExistingOption = Annotated[
    bool, Option("--skip-existing", help="Skip inputs whose output exists and is up to date.")
]
WavelengthsOption = Annotated[
    str | None, Option(metavar="FILE", help="The wavelength of each band, in nanometers.")
]
WeightsOption = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="A model that replaces the bundled model of the same role."),
]
