"""The `fourier` operator: a subset of the 2-D Fourier plane, as orthonormal real rows.

A real image's Fourier coefficient F at frequency k holds the same two numbers as its Hartley
coefficients at k and -k, which are Re F - Im F and Re F + Im F. The operator measures those.
A frequency is an integer (ky, kx) in cycles per pattern. docs/formats.md is the specification.
"""

import math
from functools import partial
from typing import ClassVar, Literal, get_args

import numpy as np
import torch
from msgspec import field
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.operators.specs import NonNegativeInt
from dmpcs.operators.subsampled import OrthonormalTransform, SubsampledTransformSpec

FourierOrder = Literal["circular", "diamond", "spiral", "random", "radial"]
FOURIER_ORDERS: tuple[FourierOrder, ...] = get_args(FourierOrder)

_GOLDEN_ANGLE = math.pi * (math.sqrt(5) - 1) / 2
_SPOKES_PER_PIXEL = 4
_DIRECTION_SCALE = 1 << 16  # Directions are rounded to integers, which every machine agrees on.


def hartley_2d(x: Tensor) -> Tensor:
    """Return the orthonormal Hartley transform of the last two axes, which is its own inverse."""
    spectrum = torch.fft.fft2(x, norm="ortho")
    return spectrum.real - spectrum.imag


def convert_to_indices(frequencies: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the flattened index in an unshifted FFT of `shape` of each of (..., 2) frequencies."""
    return frequencies[..., 0] % shape[0] * shape[1] + frequencies[..., 1] % shape[1]


def convert_to_frequencies(indices: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Invert `convert_to_indices`, with each frequency from -size / 2 to below size / 2."""
    sizes = np.array(shape)
    return (np.stack(np.divmod(indices, shape[1]), -1) + sizes // 2) % sizes - sizes // 2


def compute_row_indices(frequencies: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the Hartley indices of k and then -k for each of (count, 2) `frequencies`.

    An index that repeats, as for a frequency and its conjugate, keeps only its first position.
    """
    indices = convert_to_indices(np.stack([frequencies, -frequencies], 1), shape).ravel()
    return indices[np.sort(np.unique(indices, return_index=True)[1])]


def remove_conjugates(frequencies: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return (count, 2) `frequencies` without those that repeat or are an earlier conjugate."""
    keys = convert_to_indices(np.stack([frequencies, -frequencies]), shape).min(0)
    return frequencies[np.sort(np.unique(keys, return_index=True)[1])]


def _compute_first_spokes(shape: tuple[int, int]) -> np.ndarray:
    """Return, per flattened coefficient, the first golden-angle line that passes through it."""
    length, spoke_count = max(shape), _SPOKES_PER_PIXEL * max(shape)
    first_spokes = np.full(math.prod(shape), spoke_count)
    steps = np.arange(length // 2 + 1)[:, None] * shape
    for spoke in reversed(range(spoke_count)):
        angle = spoke * _GOLDEN_ANGLE
        direction = np.rint(_DIRECTION_SCALE * np.array([math.sin(angle), math.cos(angle)]))
        points = np.rint(steps * direction / (length * abs(direction).max())).astype(np.int64)
        first_spokes[convert_to_indices(np.stack([points, -points]), shape)] = spoke
    return first_spokes


def compute_order_frequencies(order: FourierOrder, shape: tuple[int, int], seed: int) -> np.ndarray:
    """Return (count, 2) frequencies in `order`: one of each conjugate pair, starting at zero."""
    (height, width), indices = shape, np.arange(math.prod(shape))
    frequencies = convert_to_frequencies(indices, shape)
    conjugates = convert_to_frequencies(convert_to_indices(-frequencies, shape), shape)
    indices = indices[(frequencies - conjugates) @ [2 * width, 1] <= 0]
    ky, kx = frequencies[indices].T
    vertical, horizontal = abs(ky) * width, abs(kx) * height
    squared_radii = vertical**2 + horizontal**2
    keys = [squared_radii, ky == 0, kx, ky]  # The first key is the most significant.
    if order == "diamond":
        keys[0] = vertical + horizontal
    elif order == "spiral":
        keys = [np.maximum(vertical, horizontal), ky == 0, kx, ky * np.sign(kx)]
    elif order == "radial":
        keys.insert(0, _compute_first_spokes(shape)[indices])
    elif order == "random":  # Priority sampling, with a density of 1 / radius^3.
        uniform = (np.random.PCG64(seed).random_raw(len(indices)) >> 32) + 0.5
        keys.insert(0, uniform * squared_radii * np.sqrt(squared_radii))
    return frequencies[indices[np.lexsort(keys[::-1])]]


class FourierSpec(SubsampledTransformSpec, frozen=True, kw_only=True, tag="fourier"):
    """The Hartley coefficients of the frequencies in a named `order`, or at `row_indices`."""

    order: FourierOrder | None
    seed: NonNegativeInt = 0
    row_indices: np.ndarray | None = field(default=None, name="listed")

    transform: ClassVar[OrthonormalTransform] = OrthonormalTransform(
        hartley_2d, hartley_2d, partial(torch.fft.fft2, norm="ortho")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.order is None) == (self.row_indices is None):
            raise DmpcsError(f"order is {self.order}, expected exactly one of order and listed")
        if self.row_indices is not None:
            self._validate_indices(self.row_indices)

    def compute_indices(self) -> np.ndarray:
        if self.row_indices is not None:
            return self.row_indices.astype(np.int64)
        assert self.order
        frequencies = compute_order_frequencies(self.order, self.pattern_shape, self.seed)
        row_indices = compute_row_indices(frequencies[: self.row_count], self.pattern_shape)
        return row_indices[: self.row_count]

    def compute_frequencies(self) -> np.ndarray:
        """Return the (count, 2) frequencies of the rows, in order and without conjugates."""
        frequencies = convert_to_frequencies(self.compute_indices(), self.pattern_shape)
        return remove_conjugates(frequencies, self.pattern_shape)
