"""Sensing matrices for training: random ones of the kinds that labs use, or a learned one.

Random values come from torch's default CPU generator.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dmpcs.numerics.transforms import compute_radial_frequency, idct
from dmpcs.operators.dense import ExplicitMatrixSpec, GaussianSpec
from dmpcs.operators.fourier import FOURIER_ORDERS, FourierOrder, FourierSpec
from dmpcs.operators.hadamard_orders import HadamardOrder
from dmpcs.operators.row_orthogonal import RowOrthogonalOperator
from dmpcs.operators.specs import SensingMatrixSpec
from dmpcs.operators.spectral_design import design_spectral_operator
from dmpcs.operators.subsampled import DctSpec, HadamardSpec, IndexedHadamardSpec

Item = TypeVar("Item")

_SPECTRAL_RATE_RANGE = (0.012, 0.8)
_MATRIX_RATE_RANGE = (0.02, 0.7)
_FULL_RATE_PROBABILITY = 0.06
_MAX_DENSE_ROW_COUNT = 420  # With more, the factorization takes longer than the training step.
# Each distribution lists a value in proportion to its probability.
_KINDS = ["gaussian", "hadamard"] * 5 + ["fourier"] * 4 + ["binary"] * 2
_KINDS += ["speckle", "scrambled", "dct"]
_HADAMARD_ORDERS: Sequence[HadamardOrder] = (
    *("zigzag",) * 3,
    *("cake",) * 2,
    "sequency",
    "natural",
)
_FOURIER_ORDERS: Sequence[FourierOrder] = (*FOURIER_ORDERS, "circular", "random", "radial")
_PUPIL_RADIUS_RANGE = (0.1, 0.4)  # In cycles per pixel.


def sample_item(items: Sequence[Item]) -> Item:
    """Return a uniformly random element of `items`."""
    return items[int(torch.randint(len(items), ()))]


def _sample_seed() -> int:
    return int(torch.randint(2**31, ()))


def _sample_rate(min_rate: float, max_rate: float) -> float:
    """Return a sampling rate whose logarithm has a triangular distribution."""
    return min_rate * (max_rate / min_rate) ** float(torch.rand(2).mean())


def sample_spectral_operator(size: int, device: torch.device) -> RowOrthogonalOperator:
    """Return a `spectral` operator of a random rate, for (size, size) gray images on `device`."""
    rate = _sample_rate(*_SPECTRAL_RATE_RANGE)
    spec = design_spectral_operator((size, size), rate, _sample_seed())
    return RowOrthogonalOperator(spec, 0).to(device)


def _sample_speckle(row_count: int, size: int) -> np.ndarray:
    """Return (row_count, size * size) intensities of random fields behind a circular pupil."""
    frequencies = torch.fft.fftfreq(size)
    pupil_radius = torch.empty(()).uniform_(*_PUPIL_RADIUS_RANGE)
    pupil = torch.hypot(frequencies[:, None], frequencies) <= pupil_radius
    spectra = torch.randn(row_count, size, size, dtype=torch.complex64) * pupil
    return torch.fft.ifft2(spectra, norm="ortho").abs().square().flatten(1).numpy()


def sample_operator_spec(size: int) -> SensingMatrixSpec:
    """Return a random sensing matrix for (size, size) gray images; `size` is a power of two."""
    kind = sample_item(_KINDS)
    rate = 1.0 if torch.rand(()) < _FULL_RATE_PROBABILITY else _sample_rate(*_MATRIX_RATE_RANGE)
    block: int | None
    if kind in ("gaussian", "binary", "speckle"):
        block = 16 if rate > 0.4 else sample_item([16, 32, 32, 32, 33, 33, 64])
    elif kind == "fourier":
        block = None
    else:
        block = sample_item([None, None, None, 16 if rate > 0.4 else 32])
    pixel_count = (block or size) ** 2
    row_count = min(math.ceil(rate * pixel_count), _MAX_DENSE_ROW_COUNT if block else pixel_count)
    fields: dict[str, Any] = {"height": size, "width": size, "channels": 1}
    fields |= {"row_count": row_count, "block": block}
    if kind == "gaussian":
        return GaussianSpec(**fields, seed=_sample_seed())
    if kind == "binary":
        patterns = torch.rand(row_count, pixel_count) < 0.5
        return ExplicitMatrixSpec(**fields, patterns=patterns.numpy())
    if kind == "speckle":
        return ExplicitMatrixSpec(**fields, patterns=_sample_speckle(row_count, block or size))
    if kind == "fourier":
        return FourierSpec(**fields, order=sample_item(_FOURIER_ORDERS), seed=_sample_seed())
    if kind == "scrambled":
        indices = torch.cat([torch.zeros(1).long(), 1 + torch.randperm(pixel_count - 1)])
        return IndexedHadamardSpec(
            **fields, order="natural", row_indices=indices[:row_count].numpy()
        )
    if kind == "dct":
        return DctSpec(**fields)
    return HadamardSpec(**fields, order=sample_item(_HADAMARD_ORDERS))


class LearnedMatrix(nn.Module):
    """`row_count` trainable patterns of `pattern_shape`, initialized as low-pass noise."""

    weighting: Tensor

    def __init__(self, row_count: int, pattern_shape: tuple[int, int]) -> None:
        super().__init__()
        bandwidth = math.sqrt(row_count / math.prod(pattern_shape))
        frequency = compute_radial_frequency(*pattern_shape)
        self.register_buffer("weighting", (frequency / bandwidth + 0.7) ** -3)
        self.spectra = nn.Parameter(0.3 * torch.randn(row_count, *pattern_shape))

    def forward(self) -> Tensor:
        """Return the (row_count, *pattern_shape) patterns, each of unit norm."""
        patterns = idct(self.spectra * self.weighting)
        return patterns / patterns.square().sum((1, 2), keepdim=True).sqrt()
