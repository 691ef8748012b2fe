"""Reading which pixels or Fourier frequencies a user samples."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.arrays import ArraySource, read_array, split_source
from dmpcs.io.images import INPUT_SUFFIXES, read_image
from dmpcs.operators.fourier import (
    FOURIER_ORDERS,
    FourierOrder,
    FourierSpec,
    compute_order_frequencies,
    compute_row_indices,
    convert_to_frequencies,
    convert_to_indices,
)
from dmpcs.operators.pixel_mask import PixelMaskSpec

_MIN_CONCENTRATION = 4.0  # In standard errors of a uniformly random mask.


def read_mask(source: ArraySource) -> np.ndarray:
    """Return the boolean (height, width) mask in an image or array that is 0 where not sampled."""
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in (
        set(INPUT_SUFFIXES) - {".npy"}
    ):
        values = read_image(Path(source)).pixels
    else:
        values = read_array(source, "mask values", keep_counters=True)
    if values.ndim != 2:
        raise DmpcsError(f"mask has shape {values.shape}, expected height x width")
    if len(levels := np.unique(values[values != 0])) != 1:
        raise DmpcsError(
            f"mask has {len(levels)} distinct nonzero values, expected 0 where it does not sample"
            " and one other value where it does"
        )
    return values != 0


def find_mask_indices(
    mask: np.ndarray, shape: tuple[int, int], is_column_major: bool
) -> np.ndarray:
    """Return the row-major indices of the samples of `mask`, which must have `shape`.

    They are listed row by row, or column by column if `is_column_major`.
    """
    if mask.shape != shape:
        raise DmpcsError(f"mask has shape {mask.shape}, expected {shape}, the shape of a pattern")
    indices = np.arange(mask.size).reshape(shape)
    return indices.T[mask.T] if is_column_major else indices[mask]


def _compute_concentration(indices: np.ndarray, shape: tuple[int, int]) -> float:
    """Return the z-score by which `indices` lie nearer the corners of `shape` than its center."""
    angles = 2 * np.pi * convert_to_frequencies(indices, shape) / shape
    variance = len(indices) * max(1 - len(indices) / np.prod(shape), 1 / len(indices))
    return float(np.cos(angles).sum() / np.sqrt(variance))


def convert_mask_to_frequencies(indices: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the (count, 2) frequencies of a k-space mask's `indices`, whether centered or not.

    Zero frequency is where the samples are denser or, failing that, where there is a sample.
    """
    center = np.array(shape) // 2
    concentration = _compute_concentration(indices, shape)
    has_corner, has_center = 0 in indices, convert_to_indices(center, shape) in indices
    if abs(concentration) > _MIN_CONCENTRATION:
        is_centered = concentration < 0
    elif has_corner != has_center or len(indices) == np.prod(shape):
        is_centered = has_center
    else:
        raise DmpcsError(
            "mask is equally dense at its center and its corners, so either could be zero"
            " frequency: list its ky,kx rows in a file for --order"
        )
    return convert_to_frequencies(indices, shape) - center * is_centered


def read_frequencies(source: ArraySource) -> np.ndarray:
    """Return the (count, 2) integer ky,kx rows of `source`, which may be transposed."""
    if isinstance(source, str) and not split_source(source)[0].exists():
        names = ", ".join(FOURIER_ORDERS)
        raise DmpcsError(f"order is {source!r}, expected a file or one of {names}")
    values = np.atleast_2d(read_array(source, "frequencies", True, keep_counters=True))
    rows = values if values.shape[-1] == 2 else values.T
    if rows.shape[1:] != (2,) or (rows != rows // 1).any():
        raise DmpcsError(
            f"order is {values.dtype} with shape {values.shape}, expected rows of two integers,"
            " ky,kx (a 2-D mask needs --mask)"
        )
    return rows.astype(np.int64)


def validate_frequencies(frequencies: np.ndarray, shape: tuple[int, int]) -> None:
    """Raise `DmpcsError` unless (count, 2) `frequencies` are signed, or indices of an FFT."""
    for name, values, size in zip(("ky", "kx"), frequencies.T, shape, strict=True):
        low, high = values.min(), values.max()
        if low < -(size // 2) or high > (size // 2 if low < 0 else size - 1):
            raise DmpcsError(
                f"order has {name} from {low} to {high}, expected {-(size // 2)} to {size // 2}"
                f" for a size of {size}"
            )
    concentration = _compute_concentration(np.unique(convert_to_indices(frequencies, shape)), shape)
    if frequencies.min() >= 0 and concentration < -_MIN_CONCENTRATION:
        raise DmpcsError(
            f"order lists positions around {shape[0] // 2},{shape[1] // 2}, expected frequencies"
            " around 0,0: subtract the position of zero frequency"
        )


@dataclass(frozen=True, eq=False)
class SamplingSource:
    """The options that select the samples of the `fourier` or `mask` operator, its `kind`."""

    kind: str
    order: ArraySource | None
    mask: ArraySource | None
    is_column_major: bool
    seed: int

    @property
    def named_order(self) -> FourierOrder | None:
        """The order of frequencies, or None if a file selects them."""
        order = "circular" if self.order is None and self.mask is None else self.order
        return next((n for n in FOURIER_ORDERS if isinstance(order, str) and n == order), None)

    @cached_property
    def _array(self) -> np.ndarray:
        if self.mask is not None:
            return read_mask(self.mask)
        assert self.order is not None
        return read_frequencies(self.order)

    def compute_mask_indices(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the row-major position in `mask` of each sample, in acquisition order."""
        return find_mask_indices(self._array, shape, self.is_column_major)

    def compute_frequencies(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the (count, 2) frequencies in acquisition order, with any that repeat."""
        if self.named_order:
            return compute_order_frequencies(self.named_order, shape, self.seed)
        if self.mask is not None:
            return convert_mask_to_frequencies(self.compute_mask_indices(shape), shape)
        validate_frequencies(self._array, shape)
        return self._array

    def compute_listed_indices(self, shape: tuple[int, int]) -> np.ndarray | None:
        """Return the spec's `row_indices` for patterns of `shape`, or None if it needs none."""
        if self.named_order:
            return None
        if self.kind == "mask":
            return self.compute_mask_indices(shape).astype(np.int32)
        return compute_row_indices(self.compute_frequencies(shape), shape).astype(np.int32)

    def build_spec(
        self, fields: dict[str, Any], shape: tuple[int, int]
    ) -> FourierSpec | PixelMaskSpec:
        """Return the spec with the `fields` of a `SensingMatrixSpec`, for patterns of `shape`."""
        if (indices := self.compute_listed_indices(shape)) is not None:
            fields = fields | {"row_indices": indices[: fields["row_count"]]}
        if self.kind == "mask":
            return PixelMaskSpec(**fields, seed=int(self.seed) if indices is None else None)
        seed = int(self.seed) if self.named_order == "random" else 0
        return FourierSpec(**fields, order=self.named_order, seed=seed)
