"""`Measurement`: measured values, with everything needed to reconstruct their image."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import get_args

import numpy as np

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.image import BitDepth
from dmpcs.io.atomic_write import write_outputs
from dmpcs.io.measurements import encode_measurement, read_measurement_fields
from dmpcs.numerics.conversion import convert_to_numpy
from dmpcs.operators.channels import STACK_TYPES, ChannelType, get_default_channel_type
from dmpcs.operators.specs import OperatorSpec

_CHANNEL_COUNTS = {"gray": 1, "rgb": 3}


def validate_noise_std(noise_std: float) -> None:
    """Raise `DmpcsError` unless `noise_std` is finite and not negative."""
    if not 0 <= noise_std < math.inf:
        raise DmpcsError(
            f"noise is {noise_std:g}, expected a finite standard deviation of 0 or more"
        )


def _validate_channel_type(channel_type: str, channel_count: int) -> None:
    if channel_type not in (choices := get_args(ChannelType)):
        raise DmpcsError(f"channel_type is {channel_type!r}, expected one of {', '.join(choices)}")
    if channel_count != (expected_count := _CHANNEL_COUNTS.get(channel_type, channel_count)):
        raise DmpcsError(
            f"the image has {channel_count} channels, expected {expected_count} for {channel_type}"
        )


def _validate_wavelengths(
    wavelengths: tuple[float, ...], channel_type: ChannelType, channel_count: int
) -> None:
    if channel_type != "bands":
        raise DmpcsError(f"wavelengths is set, but channels is {channel_type}, expected bands")
    if len(wavelengths) != channel_count or not all(map(math.isfinite, wavelengths)):
        raise DmpcsError(
            f"wavelengths has {len(wavelengths):,} values,"
            f" expected {channel_count:,} finite values, one per band"
        )


@dataclass(frozen=True, eq=False)
class Measurement:
    """The measurements y = A x + noise of one image x."""

    y: np.ndarray
    """Every measurement, as 1-D float32."""
    operator: OperatorSpec
    """The spec of A; `build_operator` turns it into a `LinearOperator`."""
    noise: float | None = 0.0
    """The standard deviation of the noise, or None if it is unknown.

    It has the units of the input: those of `y`, or for imported data those of one raw value.
    """
    bits: BitDepth = 8
    """The bit depth in which to save the reconstruction."""
    own_units: bool = False
    """Whether `y` is in a detector's uncalibrated units, so that 0..1 is not the full scale."""
    channel_type: ChannelType | None = None
    """What the channel axis holds. None becomes `gray`, `rgb` or `bands`, by channel count."""
    noise_scale: float = 1.0
    """The noise on each value of `y` is `noise` times this."""
    corrections: tuple[str, ...] = ()
    """What `import` detected and corrected, as one phrase each."""
    raw: np.ndarray | None = None
    """The values that `import` read, in their own shape and without any correction."""
    wavelengths: tuple[float, ...] | None = None
    """Each band's wavelength in nanometers, if known."""

    def __post_init__(self) -> None:
        if self.noise is not None:
            object.__setattr__(self, "noise", noise_std := float(self.noise))
            validate_noise_std(noise_std)
        if not 0 < self.noise_scale < math.inf:
            raise DmpcsError(f"noise_scale is {self.noise_scale:g}, expected a positive number")
        channel_type = self.channel_type or get_default_channel_type(self.operator.channel_count)
        _validate_channel_type(channel_type, self.operator.channel_count)
        object.__setattr__(self, "channel_type", channel_type)
        if self.wavelengths is not None:
            object.__setattr__(self, "wavelengths", tuple(map(float, self.wavelengths)))
            _validate_wavelengths(self.wavelengths, channel_type, self.operator.channel_count)
        y, expected_count = convert_to_numpy(self.y), self.operator.measurement_count
        if y.dtype.kind != "f":
            raise DmpcsError(f"y has dtype {y.dtype}, expected real floating-point values")
        if y.shape != (expected_count,):
            raise DmpcsError(f"y has shape {y.shape}, expected {expected_count} measurements")
        if not (peak := np.abs(y).max()) <= np.finfo(np.float32).max:
            raise DmpcsError(f"y has a value of {peak:g}, expected float32 without NaN or infinity")
        object.__setattr__(self, "y", y.astype(np.float32))

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's shape: HxW or HxWxC."""
        return self.operator.shape

    @property
    def is_stack(self) -> bool:
        """Whether the image consists of several spectral bands or video frames."""
        return self.channel_type in STACK_TYPES and self.operator.channel_count > 1

    @property
    def rate(self) -> float:
        """The sampling rate: measurements over pixels times channels."""
        return self.operator.sampling_rate

    def to_bytes(self) -> bytes:
        """Return the contents of a measurement file."""
        return encode_measurement(**vars(self))

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write a measurement file to `path`. An existing file is replaced only with `force`."""
        write_outputs({Path(path): self.to_bytes()}, force)


def load(path: str | PathLike[str]) -> Measurement:
    """Read and validate the measurement file at `path`, of any format version."""
    with wrap_read_errors(Path(path), "a dmpcs measurement"):
        return Measurement(**read_measurement_fields(Path(path)))
