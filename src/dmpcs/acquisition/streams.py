"""Raw detector streams: headerless files, several samples per pattern, repeated acquisitions."""

from os import PathLike
from pathlib import Path

import numpy as np

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.io.arrays import ArraySource
from dmpcs.io.npz import check_values

STREAM_SUFFIXES = (".bin", ".dat", ".raw")


def parse_dtype(name: str) -> np.dtype:
    """Return the real NumPy type `name`, such as `float64`, `int16` or `>u2`."""
    try:
        if (dtype := np.dtype(name)).kind in "iuf":
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise DmpcsError(f"--dtype is {name!r}, expected a real type such as float64, int16 or >u2")


def read_stream(source: ArraySource, dtype: np.dtype) -> np.ndarray:
    """Return the 1-D contents of the headerless binary file `source`."""
    if not isinstance(source, str | PathLike):
        raise DmpcsError("dtype is set, but the measurements are an array: expected a binary file")
    with wrap_read_errors(path := Path(source), "a binary file of measurements"):
        value_count, remainder = divmod(byte_count := path.stat().st_size, dtype.itemsize)
        if remainder or not value_count:
            raise DmpcsError(
                f"it has {byte_count:,} bytes, expected a positive multiple of"
                f" {dtype.itemsize} for --dtype {dtype}"
            )
        check_values((value_count,))
        return np.fromfile(path, dtype)


def _split_axis(values: np.ndarray, length: int, is_inner: bool, option: str) -> np.ndarray:
    """Return `values` with a last axis of `length`: one that it has, or a part of its longest."""
    values = np.atleast_1d(np.squeeze(values))
    if values.ndim > 1 and length in values.shape:
        axes = [axis for axis, size in enumerate(values.shape) if size == length]
        return np.moveaxis(values, axes[-1], -1)
    axis = int(np.argmax(values.shape))
    if values.shape[axis] % length:
        raise DmpcsError(
            f"there are {values.shape[axis]:,} values, expected a multiple of {option} {length}"
        )
    parts = (-1, length) if is_inner else (length, -1)
    split = values.reshape(*values.shape[:axis], *parts, *values.shape[axis + 1 :])
    return np.moveaxis(split, axis + is_inner, -1)


def _average_finite(values: np.ndarray) -> np.ndarray:
    """Return the mean of the last axis without NaN values; NaN where there are no others."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, -1, np.float64) / (~np.isnan(values)).sum(-1)


def average_samples(
    values: np.ndarray, sample_count: int, window: tuple[int, int] | None = None
) -> np.ndarray:
    """Average the slice `window` of each run of `sample_count` consecutive values."""
    if sample_count == 1:
        return values
    samples = _split_axis(values, sample_count, True, "--samples")
    return _average_finite(samples[..., slice(*window or (None,))])


def average_repeats(values: np.ndarray, repeat_count: int) -> np.ndarray:
    """Average `repeat_count` complete acquisitions, which follow each other or have an axis."""
    if repeat_count == 1:
        return values
    return _average_finite(_split_axis(values, repeat_count, False, "--repeats"))
