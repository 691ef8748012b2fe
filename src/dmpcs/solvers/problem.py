"""The inverse problem that every solver receives."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from dmpcs.operators.base import LinearOperator
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.row_orthogonal import RowOrthogonalGram

GramT = TypeVar("GramT", bound=GramFactorization, covariant=True)

MIN_ITERATED_MEASUREMENT_COUNT = 16
"""Fewer measurements say too little about the residual's variance for message passing."""


@dataclass(frozen=True)
class InverseProblem(Generic[GramT]):
    """y = A x + noise, for a normalized image x: zero mean and `NORMALIZED_STD`."""

    gram: GramT
    """The operator A, with its factorization."""
    measurements: Tensor
    """y, as float32 (batch, measurement_count)."""
    noise_variance: Tensor
    """(batch, 1), the variance of each measurement's noise."""
    dc_coefficients: Tensor
    """(batch, channel), each channel's first DCT coefficient, which normalization removed."""
    scale: Tensor
    """(batch, 1), what normalization divided by. It is 0 for a constant image."""
    guide: Tensor | None = None
    """(batch, height, width) DCT coefficients of a normalized image with the same edges."""

    @property
    def operator(self) -> LinearOperator:
        return self.gram.operator

    @property
    def regularization(self) -> Tensor:
        """(batch, 1), the diagonal loading of the LMMSE solve."""
        return self.noise_variance + self.gram.min_regularization

    def denormalize(self, images: Tensor) -> Tensor:
        """Return normalized (batch, channel, height, width) `images` in their units, as float64."""
        means = self.dc_coefficients / math.sqrt(math.prod(images.shape[2:]))
        return images.double() * self.scale[..., None, None] + means[..., None, None]


RowOrthogonalProblem = InverseProblem[RowOrthogonalGram]
