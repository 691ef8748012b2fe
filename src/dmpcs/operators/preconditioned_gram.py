"""Solving with A C A^T from products alone, for matrices too large to diagonalize."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from dmpcs.numerics.linalg import solve_conjugate_gradient
from dmpcs.numerics.transforms import idct
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.rotated import RotatedOperator, compute_reflector, estimate_row_variances

_MEASUREMENTS_PER_COSINE, _MAX_COSINE_COUNT, _COSINES_PER_CHUNK = 8, 2048, 64
_MIN_RELATIVE_REGULARIZATION = 1e-5
# The network's next iteration removes what a data step leaves, so it can be less exact.
_STEP_TOLERANCE, _CORRECTION_TOLERANCE = 0.1, 2e-4


class _LowRankApproximation(GramFactorization):
    """`solve` takes G as the exact part of the strongest cosines, plus a diagonal for the rest."""

    def __init__(self, operator: RotatedOperator, exponent: float, device: torch.device) -> None:
        super().__init__(operator, exponent, device)
        prior_variance = self.prior_variance.flatten()
        count = min(operator.measurement_count, len(prior_variance)) // _MEASUREMENTS_PER_COSINE
        indices = prior_variance.topk(min(max(count, 1), _MAX_COSINE_COUNT)).indices
        responses = torch.cat([*map(self._measure_cosines, indices.split(_COSINES_PER_CHUNK))])
        remainder = prior_variance.index_fill(0, indices, 0).view_as(self.prior_variance)
        diagonal = estimate_row_variances(self.operator, remainder)
        self.variances = diagonal + responses.square().sum(0)
        self.floor = diagonal[1:].mean().maximum(1e-6 * self.variances[1:].mean())
        diagonal[0], responses[:, 0] = self.variances[0], 0  # The dominant row stands alone.
        self._diagonal = diagonal.maximum(self.floor).double()
        whitened = responses * self._diagonal.rsqrt()
        self._eigenvalues, rotation = torch.linalg.eigh(whitened @ whitened.T)
        self._components = rotation.T @ whitened

    def _measure_cosines(self, indices: Tensor) -> Tensor:
        """Return (index, measurement_count) responses to cosines at their prior's amplitude."""
        shape = self.operator.input_shape
        coefficients = one_hot(indices, math.prod(shape)).unflatten(1, shape)
        return self.operator(idct(coefficients * self.prior_variance.sqrt()))

    def solve(self, residual: Tensor, regularization: Tensor) -> Tensor:
        """Apply the Woodbury identity, which is exact where the diagonal is constant."""
        scales = (self._diagonal + regularization).rsqrt()
        gains = 1 / (self._eigenvalues + 1 + regularization / self.floor)
        whitened = residual * scales
        explained = (whitened @ self._components.T * gains) @ self._components
        return ((whitened - explained) * scales).to(residual.dtype)


class PreconditionedGramFactorization(GramFactorization):
    """Preconditioned conjugate gradient for a single-channel `operator`.

    Statistics that are unbiased under any weighting use the preconditioner alone, as `solve` does.
    """

    operator: RotatedOperator
    has_explicit_patterns = True

    def __init__(self, operator: LinearOperator, exponent: float, device: torch.device) -> None:
        reflector = compute_reflector(GramFactorization(operator, exponent, device))
        super().__init__(RotatedOperator(operator, reflector), exponent, device)
        self._approximation = _LowRankApproximation(self.operator, exponent, device)
        self.variances = self._approximation.variances
        self.min_regularization = _MIN_RELATIVE_REGULARIZATION * self._approximation.floor
        energies = estimate_row_variances(self.operator, torch.ones_like(self.prior_variance))
        self.row_energies = energies.clamp(min=1e-6 * energies[1:].mean())

    def rotate(self, measurements: Tensor) -> tuple[Tensor, Tensor]:
        return self.operator.rotate(measurements), measurements[:, :0]

    def solve(self, residual: Tensor, regularization: Tensor) -> Tensor:
        return self._approximation.solve(residual, regularization)

    def estimate_signal_power(
        self, residual: Tensor, noise_variance: Tensor, regularization: Tensor
    ) -> Tensor:
        return self._approximation.estimate_signal_power(residual, noise_variance, regularization)

    def _solve_exactly(self, residual: Tensor, regularization: Tensor, tolerance: float) -> Tensor:
        regularization = regularization.clamp(min=self.min_regularization)
        return solve_conjugate_gradient(
            lambda dual: self.apply_gram(dual) + regularization * dual,
            residual + 0 * regularization,
            tolerance=tolerance,
            apply_preconditioner=lambda vector: self.solve(vector, regularization),
        )

    def solve_with_probe(self, residual: Tensor, regularization: Tensor) -> tuple[Tensor, Tensor]:
        dual = self._solve_exactly(residual, regularization, _STEP_TOLERANCE)
        return dual, self._solve_exactly(self.trace_probe, regularization, _STEP_TOLERANCE)

    def compute_correction(self, residual: Tensor, regularization: Tensor) -> Tensor:
        dual = self._solve_exactly(residual, regularization, _CORRECTION_TOLERANCE)
        return self.backproject(dual)
