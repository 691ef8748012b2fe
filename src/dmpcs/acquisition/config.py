"""The options that describe how raw measurements were recorded."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmpcs.acquisition.streams import average_samples, parse_dtype, read_stream
from dmpcs.errors import DmpcsError
from dmpcs.io.arrays import ArraySource, read_array
from dmpcs.measurement import validate_noise_std
from dmpcs.operators.specs import validate_sampling_rate


@dataclass(frozen=True, kw_only=True)
class AcquisitionConfig:
    """The validated recording options of `import_readings`, which documents them."""

    pairs: bool = False
    phases: tuple[float, ...] | None = None
    dark: float = 0.0
    skip: int = 0
    invert: bool = False
    noise: float | None = None
    check: bool = True
    rate: float | None = None
    dtype: str | None = None
    samples: int = 1
    window: tuple[int, int] | None = None
    repeats: int = 1
    channels: str | None = None
    frames: int | None = None
    wavelengths: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name, minimum in (("skip", 0), ("samples", 1), ("repeats", 1)):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < minimum:
                raise DmpcsError(f"--{name} is {value}, expected an integer of at least {minimum}")
        if self.frames is not None:
            if not isinstance(self.frames, int | np.integer) or self.frames < 1:
                raise DmpcsError(f"--frames is {self.frames}, expected an integer of at least 1")
            if self.channel_type != "frames":
                raise DmpcsError(f"--frames is set, but --channels is {self.channels}")
        if self.pairs and self.phases:
            raise DmpcsError(
                "--pairs and --phases are both set, expected a list of phases such as 0,180,90,270"
            )
        if not math.isfinite(self.dark):
            raise DmpcsError(f"--dark is {self.dark}, expected a finite number")
        if self.noise is not None:
            validate_noise_std(self.noise)
        if self.rate is not None:
            validate_sampling_rate(self.rate)
        if self.dtype is not None:
            parse_dtype(self.dtype)
        if self.window is not None and not (
            len(self.window) == 2 and 0 <= self.window[0] < self.window[1] <= self.samples
        ):
            raise DmpcsError(
                f"--window is {':'.join(map(str, self.window))}, expected A:B with"
                f" 0 <= A < B <= {self.samples}, the value of --samples"
            )

    @property
    def channel_type(self) -> Any:
        """What the options state that the channel axis holds, or None."""
        implied_type = "frames" if self.frames else "bands" if self.wavelengths else None
        return self.channels or implied_type

    @property
    def channel_count(self) -> int | None:
        """The number of channels that the options imply, or None."""
        return self.frames or len(self.wavelengths or ()) or {"rgb": 3}.get(self.channel_type)

    @property
    def values_per_pattern(self) -> int:
        return 2 if self.pairs else 1

    def read_values(
        self, source: ArraySource, two_columns: bool, allow_complex: bool = False
    ) -> np.ndarray:
        """Return one value per displayed frame, NaN where it is missing, in the source's layout."""
        if self.dtype is not None:
            source = read_stream(source, parse_dtype(self.dtype))
        values = read_array(
            source, "measurements", two_columns, allow_missing=True, allow_complex=allow_complex
        )
        if np.iscomplexobj(values) and (self.samples > 1 or self.dark or self.pairs or self.phases):
            raise DmpcsError(
                "the values are complex, expected real ones for --samples, --dark, --pairs and"
                " --phases"
            )
        return average_samples(values, self.samples, self.window)
