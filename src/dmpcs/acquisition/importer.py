"""`import_readings`: from a camera's raw measurements to a `Measurement`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np

from dmpcs.acquisition.candidates import list_candidates
from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.acquisition.fourier_import import build_fourier_measurement
from dmpcs.acquisition.hypotheses import PatternCandidate
from dmpcs.acquisition.pattern_export import get_pattern_scale, read_pattern_metadata
from dmpcs.acquisition.phase_shifting import parse_phases
from dmpcs.acquisition.phase_validation import reject_phase_shifted_values
from dmpcs.acquisition.pipeline import build_measurement
from dmpcs.acquisition.reshape import reshape_measurements
from dmpcs.acquisition.sampled_grids import find_grid_shape, list_samples
from dmpcs.acquisition.streams import average_repeats
from dmpcs.errors import DmpcsError
from dmpcs.image import validate_image_size
from dmpcs.io.arrays import ArraySource
from dmpcs.io.stacks import read_wavelengths
from dmpcs.measurement import Measurement
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.specs import (
    OperatorSpec,
    SensingMatrixSpec,
    compute_grid_shape,
    compute_measurement_count,
)
from dmpcs.runtime.torch_state import isolate_torch_state


def _infer_shape(
    matrix_shape: Sequence[int], raw: np.ndarray, config: AcquisitionConfig
) -> tuple[int, int]:
    """Return the image shape that an MxHxW or HxWxM stack of patterns implies."""
    if len(matrix_shape) == 3:
        first, middle, last = matrix_shape
        counts = {
            (size - config.skip) // (config.values_per_pattern * frame_count)
            for size in (*raw.shape, raw.size)
            for frame_count in (1, config.frames or 1)
        }
        for is_first, is_last in (
            (first in counts, last in counts),
            (middle == last, first == middle),
        ):
            if is_first != is_last:
                return (middle, last) if is_first else (first, middle)
    raise DmpcsError("--shape is missing, expected the image's size such as --shape 64x64")


def _arrange_values(
    raw: np.ndarray,
    config: AcquisitionConfig,
    shape: tuple[int, int],
    pattern_shape: tuple[int, int],
    max_pattern_count: int,
) -> np.ndarray:
    """Return (channel, block, value), after `--repeats`, `--skip` and `--rate`."""
    block_count = math.prod(compute_grid_shape(shape, pattern_shape))
    raw = average_repeats(raw, config.repeats)
    values = reshape_measurements(raw, shape, block_count, max_pattern_count, config)
    if config.rate is None:
        return values
    pattern_count = compute_measurement_count(config.rate, math.prod(pattern_shape))
    if (count := pattern_count * config.values_per_pattern) > values.shape[2]:
        raise DmpcsError(
            f"--rate {config.rate:g} needs {count:,} values, but there are {values.shape[2]:,}"
        )
    return values[..., :count]


def _import_with_options(
    source: ArraySource,
    shape: tuple[int, int] | None,
    operator_config: OperatorConfig,
    config: AcquisitionConfig,
) -> Measurement:
    if operator_config.kind == "spectral":
        raise DmpcsError(
            "the patterns are not specified, expected --matrix FILE, --operator hadamard, fourier,"
            " mask, dct or gaussian, or --patterns FILE from `dmpcs patterns`"
        )
    is_fourier = operator_config.kind == "fourier"
    if config.phases and not is_fourier:
        raise DmpcsError(f"--phases requires --operator fourier, not {operator_config.kind}")
    raw = config.read_values(source, config.pairs, is_fourier)
    if shape is None and operator_config.sampling:
        shape = find_grid_shape(raw, operator_config)
    if shape is None:
        shape = _infer_shape(
            () if operator_config.block else operator_config.matrix_shape, raw, config
        )
    if len(shape) != 2 or min(shape) < 1:
        raise DmpcsError(f"shape is {shape}, expected a height and a width of at least 1")
    validate_image_size(*(shape := (int(shape[0]), int(shape[1]))))
    samples, operator_config = list_samples(raw, shape, operator_config, config)
    if config.phases or np.iscomplexobj(samples):
        return build_fourier_measurement(raw, samples, shape, operator_config, config)
    if is_fourier and config.check and not config.pairs and np.squeeze(samples).ndim == 1:
        reject_phase_shifted_values(samples.ravel().astype(float))
    pattern_shape = operator_config.get_pattern_shape(shape)
    max_count = operator_config.get_max_row_count(shape)
    values = _arrange_values(samples, config, shape, pattern_shape, max_count)
    # One more pattern than values leaves room for a lost value.
    candidates = list_candidates(
        operator_config, shape, values.shape[2] // config.values_per_pattern + 1
    )
    return build_measurement(raw, values, candidates, config, get_pattern_scale(candidates[0].spec))


def _count_channel_values(raw: np.ndarray, spec: OperatorSpec, config: AcquisitionConfig) -> float:
    """Return the number of values that `raw` has for one acquisition of one channel."""
    channel_count = config.channel_count or 1
    if raw.ndim == 2 and spec.pattern_count == spec.measurement_count and 2 not in raw.shape:
        for size in raw.shape:
            if size - config.skip in (spec.pattern_count, 2 * spec.pattern_count):
                return size - config.skip
    return (raw.size / config.repeats - config.skip) / channel_count


def _import_exported(
    source: ArraySource, path: Path, shape: tuple[int, int] | None, config: AcquisitionConfig
) -> Measurement:
    metadata = read_pattern_metadata(path)
    spec, candidate = metadata.operator, PatternCandidate(metadata.operator)
    if shape is not None and tuple(shape) != spec.shape:
        raise DmpcsError(
            f"--shape is {shape[0]}x{shape[1]}, but {path} is for {spec.height}x{spec.width}"
        )
    if config.phases not in (None, metadata.phases):
        raise DmpcsError("--patterns describes the phases: omit --phases")
    if metadata.phases:
        block = cast(SensingMatrixSpec, spec).block
        operator_config = OperatorConfig("fourier", block=block, order=metadata.frequencies)
        config = replace(config, phases=metadata.phases)
        return _import_with_options(source, (spec.height, spec.width), operator_config, config)
    raw = config.read_values(source, metadata.pairs or config.pairs)
    # Pairs that the detector or the user has already subtracted are half as many values.
    if metadata.pairs and _count_channel_values(raw, spec, config) > 1.5 * spec.measurement_count:
        config = replace(config, pairs=True)
    values = _arrange_values(
        raw, config, (spec.height, spec.width), spec.pattern_shape, spec.pattern_count
    )
    return build_measurement(raw, values, [candidate], config, metadata.scale)


def import_measurements(
    source: ArraySource,
    shape: tuple[int, int] | None,
    operator_config: OperatorConfig,
    patterns: Path | None,
    config: AcquisitionConfig,
) -> Measurement:
    """Import `source`, whose patterns `operator_config` or the description `patterns` gives."""
    if patterns and (
        operator_config.operator or operator_config.matrix is not None or operator_config.seed
    ):
        raise DmpcsError("--patterns describes the operator: omit --operator, --matrix and --seed")
    with isolate_torch_state():
        if patterns:
            return _import_exported(source, patterns, shape, config)
        return _import_with_options(source, shape, operator_config, config)


def import_readings(
    readings: ArraySource,
    shape: tuple[int, int] | None = None,
    *,
    operator: str | None = None,
    matrix: ArraySource | None = None,
    block: int | None = None,
    order: ArraySource | None = None,
    mask: ArraySource | None = None,
    layout: str = "row",
    seed: int = 0,
    patterns: str | PathLike[str] | None = None,
    pairs: bool = False,
    phases: int | str | Sequence[float] | None = None,
    dark: float = 0.0,
    skip: int = 0,
    invert: bool = False,
    noise: float | None = None,
    check: bool = True,
    rate: float | None = None,
    dtype: str | None = None,
    samples: int = 1,
    window: tuple[int, int] | None = None,
    repeats: int = 1,
    channels: str | None = None,
    frames: int | None = None,
    wavelengths: ArraySource | None = None,
) -> Measurement:
    """Validate and correct a camera's measurements, in the detector's units.

    Args:
        readings: An array, `FILE` or `FILE:NAME`: M values, M x channels, or blocks x M.
            NaN marks a missing value. For `fourier` and `mask`, also an HxW k-space or scan.
        shape: The image's height and width, unless `matrix` or `patterns` gives them.
        operator, matrix, block, order, mask, layout, seed: The patterns, as for `sense`. Without
            `order`, the Hadamard order is detected.
        patterns: The description that `dmpcs patterns` wrote, in place of all of those.
        pairs: Whether each pattern has a positive and then a negative value.
        phases: For `fourier`, the number of equal phase steps of each frequency, or their degrees.
            Without it, complex values are the coefficients.
        dark: A level to subtract from every value. A remaining offset is estimated.
        skip: The number of values before the first pattern's.
        invert: Whether more light gives a lower value.
        noise: The standard deviation of one value's noise, after any averaging and in the units
            of `readings`. Without it, reconstruction estimates it.
        check: Whether to detect the order, correct drift and outliers, and reject measurements
            that do not fit the patterns.
        rate: Keep only the first measurements, up to this sampling rate.
        dtype: The NumPy type of a headerless binary file, such as `float64` or `>u2`.
        samples: The number of consecutive values to average for each displayed frame.
        window: (start, stop): average only these of the `samples`, counted from 0, without `stop`.
        repeats: The number of complete acquisitions to average.
        channels: What the channel axis holds: `rgb` (the default for 3), `bands` or `frames`.
        frames: The number of video frames that follow each other in one stream.
        wavelengths: Each band's wavelength in nanometers: an array, `FILE` or `FILE:NAME`.

    Returns:
        A measurement whose `corrections` say what was done, and whose `raw` holds the input.
    """
    config = AcquisitionConfig(
        pairs=pairs,
        phases=None if phases is None else parse_phases(phases),
        dark=dark,
        skip=skip,
        invert=invert,
        noise=noise,
        check=check,
        rate=rate,
        dtype=dtype,
        samples=samples,
        window=window,
        repeats=repeats,
        channels=channels,
        frames=frames,
        wavelengths=read_wavelengths(wavelengths),
    )
    operator_config = OperatorConfig(operator, matrix, block, order, layout, seed, mask)
    description = Path(patterns) if patterns else None
    return import_measurements(readings, shape, operator_config, description, config)
