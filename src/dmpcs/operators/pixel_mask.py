"""The `mask` operator: a subset of the pixels, as a scanning microscope measures them."""

import math
from typing import ClassVar

import numpy as np
import torch
from msgspec import field
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.numerics.linalg import solve_conjugate_gradient
from dmpcs.numerics.transforms import dct, idct
from dmpcs.operators.gram import DataStep, GramFactorization
from dmpcs.operators.ordering import find_smallest_indices
from dmpcs.operators.specs import NonNegativeInt
from dmpcs.operators.subsampled import (
    OrthonormalTransform,
    SubsampledOperator,
    SubsampledTransformSpec,
)

_TOLERANCE = 1e-4


class PixelMaskOperator(SubsampledOperator):
    """The pixels at the flattened `indices`."""

    def factorize(self, exponent: float, device: torch.device) -> GramFactorization:
        return InterpolatingGramFactorization(self, exponent, device)


class InterpolatingGramFactorization(GramFactorization):
    """Solves for the correction x itself, with the matrix C^-1 + A^T A / regularization.

    The condition number of A C A^T grows with the image, but that of this system only with the
    gaps between samples. The dual follows from x = C A^T dual.
    """

    samples_pixels = True

    def _apply_precision(self, images: Tensor) -> Tensor:
        return idct(dct(images) / self.prior_variance)

    def compute_correction(self, residual: Tensor, regularization: Tensor) -> Tensor:
        shape, precision = self.operator.input_shape, self.prior_variance.reciprocal().mean()
        regularization = regularization.clamp(min=self.min_regularization).float()
        mask = self.operator.adjoint(torch.ones_like(self.trace_probe)).flatten(1)
        weights = mask / regularization
        preconditioner = (precision + weights).rsqrt()

        def apply_matrix(vector: Tensor) -> Tensor:
            pixels = preconditioner * vector
            smoothness = self._apply_precision(pixels.unflatten(1, shape)).flatten(1)
            return preconditioner * (smoothness + weights * pixels)

        # Starting from the diagonal's solution keeps the target finite as regularization vanishes.
        initial = self.operator.adjoint(residual.float() / (1 + precision * regularization))
        target = preconditioner * (precision * initial - self._apply_precision(initial)).flatten(1)
        change = preconditioner * solve_conjugate_gradient(apply_matrix, target, None, _TOLERANCE)
        return initial + change.unflatten(1, shape)

    def solve(self, residual: Tensor, regularization: Tensor) -> Tensor:
        correction = self.compute_correction(residual, regularization)
        return self.operator(self._apply_precision(correction)).to(residual.dtype)

    def compute_data_step(self, residual: Tensor, regularization: Tensor) -> DataStep:
        targets = torch.cat([residual, self.trace_probe.expand_as(residual)])
        corrections = self.compute_correction(targets, regularization.repeat(2, 1))
        duals = self.operator(self._apply_precision(corrections))
        return DataStep(corrections[: len(residual)], *duals.chunk(2))


class PixelMaskSpec(SubsampledTransformSpec, frozen=True, kw_only=True, tag="mask"):
    """Pixels in the random order of `seed`, or at the row-major `row_indices`."""

    seed: NonNegativeInt | None
    row_indices: np.ndarray | None = field(default=None, name="listed")

    transform: ClassVar[OrthonormalTransform] = OrthonormalTransform(torch.clone, torch.clone)
    operator_type: ClassVar[type[SubsampledOperator]] = PixelMaskOperator

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.seed is None) == (self.row_indices is None):
            raise DmpcsError(f"seed is {self.seed}, expected exactly one of seed and listed")
        if self.row_indices is not None:
            self._validate_indices(self.row_indices)

    def compute_indices(self) -> np.ndarray:
        if self.row_indices is not None:
            return self.row_indices.astype(np.int64)
        words = np.random.PCG64(self.seed).random_raw(math.prod(self.pattern_shape))
        return find_smallest_indices(words, self.row_count)
