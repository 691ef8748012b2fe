"""Solving with the Gram matrix G = A C A^T, for the LMMSE data-consistency step

    correction = C A^T (G + regularization I)^-1 (y - A x).

The image covariance C is diagonal in the DCT basis. Images are (batch, channel, height, width),
`residual` and `dual` are (batch, measurement_count), and `regularization` is (batch, 1).
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from dmpcs.numerics.linalg import (
    compute_inner_product,
    compute_mean_square,
    create_generator,
    sample_signs,
    solve_conjugate_gradient,
)
from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct

if TYPE_CHECKING:
    from dmpcs.operators.base import LinearOperator

_MIN_RELATIVE_REGULARIZATION = 1e-8
_NOISE_BAND_REGULARIZATION = 0.03  # Relative to the median of G's diagonal.


def compute_prior_variance(shape: tuple[int, ...], exponent: float, device: torch.device) -> Tensor:
    """Return C for the last two axes of `shape`: the natural image spectrum to `exponent`."""
    frequency = compute_radial_frequency(shape[-2], shape[-1], device)
    return compute_natural_image_spectrum(frequency) ** exponent


class DataStep(NamedTuple):
    """One data-consistency step, with W = (G + regularization I)^-1."""

    correction: Tensor
    """C A^T W residual."""
    dual: Tensor
    """W residual."""
    probe_dual: Tensor
    """W trace_probe."""


class GramFactorization:
    """Solves with G by conjugate gradient, which works for any operator.

    A subclass may change the measurement basis (`rotate`) so that G is diagonal. `operator`
    then produces rotated measurements.
    """

    samples_pixels = False
    """Whether each measurement is a single pixel."""
    has_explicit_patterns = False
    """Whether the operator is a stored matrix, whose patterns are often random."""
    contrasts: Tensor | None = None
    """(batch, channel) factors on the square root of C, if the channels differ."""

    def __init__(
        self, operator: LinearOperator, exponent: float, device: torch.device, seed: int = 0
    ) -> None:
        self.operator, self.exponent, self.device, self._seed = operator, exponent, device, seed
        self.iterated_measurement_count = operator.measurement_count
        """The number of measurements in a solver's residual."""

    @cached_property
    def prior_variance(self) -> Tensor:
        """C, as (height, width) variances of DCT coefficients."""
        return compute_prior_variance(self.operator.input_shape, self.exponent, self.device)

    @cached_property
    def trace_probe(self) -> Tensor:
        """A (1, measurement_count) vector p for which p^T f(G) p estimates the trace of f(G)."""
        like = torch.empty(0, device=self.device)
        shape = 1, self.operator.measurement_count
        return sample_signs(shape, like, create_generator(self._seed))

    @cached_property
    def variances(self) -> Tensor:
        """The (measurement_count,) diagonal of G. The default is its mean."""
        products = self.trace_probe * self.apply_gram(self.trace_probe)
        return products.mean().expand(self.operator.measurement_count)

    @cached_property
    def row_energies(self) -> Tensor:
        """The (measurement_count,) diagonal of A A^T. The default is its mean."""
        energy = self.operator.adjoint(self.trace_probe).square().sum()
        return (energy / self.operator.measurement_count).expand(self.operator.measurement_count)

    @cached_property
    def min_regularization(self) -> Tensor | float:
        """The regularization that keeps a noiseless solve stable."""
        return _MIN_RELATIVE_REGULARIZATION * self.variances.median()

    def rotate(self, measurements: Tensor) -> tuple[Tensor, Tensor]:
        """Split float64 `measurements` into those of `operator` and those of pure noise.

        The change of basis is orthogonal, so white noise stays white.
        """
        return measurements, measurements[:, :0]

    def backproject(self, dual: Tensor) -> Tensor:
        """Return the images C A^T dual."""
        return idct(dct(self.operator.adjoint(dual)) * self.prior_variance)

    def apply_gram(self, dual: Tensor) -> Tensor:
        """Return G dual, in the dtype of `dual`."""
        return self.operator(self.backproject(dual.float())).to(dual.dtype)

    def apply_row_gram(self, dual: Tensor) -> Tensor:
        """Return A A^T dual."""
        return self.operator(self.operator.adjoint(dual))

    def solve(self, residual: Tensor, regularization: Tensor) -> Tensor:
        """Return (G + regularization I)^-1 residual. The two batch axes broadcast."""
        regularization = regularization.clamp(min=self.min_regularization)
        target = residual + 0 * regularization
        return solve_conjugate_gradient(lambda v: self.apply_gram(v) + regularization * v, target)

    def compute_correction(self, residual: Tensor, regularization: Tensor) -> Tensor:
        """Return the images C A^T (G + regularization I)^-1 residual."""
        return self.backproject(self.solve(residual, regularization))

    def solve_with_probe(self, residual: Tensor, regularization: Tensor) -> tuple[Tensor, Tensor]:
        """Return `solve` of `residual` and of `trace_probe`, from one batched solve."""
        targets = torch.cat([residual, self.trace_probe.expand_as(residual)])
        dual, probe_dual = self.solve(targets, regularization.repeat(2, 1)).chunk(2)
        return dual, probe_dual

    def compute_data_step(self, residual: Tensor, regularization: Tensor) -> DataStep:
        """Return the correction for `residual`, with the solves that it is based on."""
        dual, probe_dual = self.solve_with_probe(residual, regularization)
        return DataStep(self.backproject(dual), dual, probe_dual)

    def estimate_signal_power(
        self, residual: Tensor, noise_variance: Tensor, regularization: Tensor
    ) -> Tensor:
        """Estimate the (batch, 1) factor s for which `residual` has covariance s G + noise.

        It is a weighted method of moments, so the estimate can be negative.
        """
        dual, probe_dual = self.solve_with_probe(residual, regularization)
        probe_response = self.apply_gram(probe_dual)
        excess = compute_inner_product(dual, self.apply_gram(dual))
        excess = excess - noise_variance * compute_inner_product(probe_dual, probe_response)
        return excess / compute_inner_product(probe_response, probe_response).clamp(min=1e-20)

    def estimate_noise_band_power(self, measurements: Tensor) -> Tensor:
        """Return the (batch, 1) power of `measurements` where G is weakest, which bounds noise."""
        regularization = _NOISE_BAND_REGULARIZATION * self.variances.median().expand(
            len(measurements), 1
        )
        dual, probe_dual = self.solve_with_probe(measurements, regularization)
        return compute_mean_square(dual) / compute_mean_square(probe_dual)


class DiagonalGramFactorization(GramFactorization):
    """A factorization in whose basis G is diagonal, or nearly so.

    A subclass sets `variances` and `row_energies`.
    """

    @cached_property
    def trace_probe(self) -> Tensor:
        """A vector of ones, which gives the exact trace of a diagonal matrix."""
        return torch.ones_like(self.variances)[None]

    def apply_gram(self, dual: Tensor) -> Tensor:
        return self.variances * dual

    def apply_row_gram(self, dual: Tensor) -> Tensor:
        return self.row_energies * dual

    def solve(self, residual: Tensor, regularization: Tensor) -> Tensor:
        return residual / (self.variances + regularization)

    def solve_with_probe(self, residual: Tensor, regularization: Tensor) -> tuple[Tensor, Tensor]:
        diagonal = self.variances + regularization
        return residual / diagonal, diagonal.reciprocal()

    def compute_data_step(self, residual: Tensor, regularization: Tensor) -> DataStep:
        correction = self.compute_correction(residual, regularization)
        return DataStep(correction, *self.solve_with_probe(residual, regularization))

    def estimate_noise_band_power(self, measurements: Tensor) -> Tensor:
        weakest_quarter = self.variances.topk(-(-len(self.variances) // 4), largest=False)
        return compute_mean_square(measurements[:, weakest_quarter.indices])
