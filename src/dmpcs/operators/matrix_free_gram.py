"""The default factorization, for an operator about which nothing is known."""

from functools import cached_property

import torch
from torch import Tensor

from dmpcs.numerics.linalg import compute_mean_square, solve_conjugate_gradient
from dmpcs.operators.gram import GramFactorization

_MIN_RELATIVE_REGULARIZATION = 3e-6  # Below this, float32 conjugate gradient stagnates.
_TOLERANCE = 0.03  # For statistics, and for steps that a later iteration corrects.


class MatrixFreeGramFactorization(GramFactorization):
    """Truncates conjugate gradient, except in `compute_correction`."""

    @cached_property
    def min_regularization(self) -> Tensor:
        return _MIN_RELATIVE_REGULARIZATION * self.variances[0]

    def _solve_jointly(self, vectors: Tensor, regularization: Tensor) -> Tensor:
        """Solve for (batch, vector, measurement_count), with one step size per batch item."""
        regularization = regularization.clamp(min=self.min_regularization)
        count = self.operator.measurement_count

        def apply_matrix(dual: Tensor) -> Tensor:
            return self.apply_gram(dual.reshape(-1, count)).view_as(dual) + regularization * dual

        target = vectors.flatten(1) + 0 * regularization
        duals = solve_conjugate_gradient(apply_matrix, target, tolerance=_TOLERANCE)
        return duals.unflatten(1, (-1, count))

    def solve(self, residual: Tensor, regularization: Tensor) -> Tensor:
        return self._solve_jointly(residual, regularization)[:, 0]

    def solve_with_probe(self, residual: Tensor, regularization: Tensor) -> tuple[Tensor, Tensor]:
        """Apply one polynomial of G to both, so that its traces describe the truncated solve."""
        scale = compute_mean_square(residual).sqrt().clamp(min=1e-30)
        vectors = torch.stack([residual / scale, self.trace_probe.expand_as(residual)], 1)
        dual, probe_dual = self._solve_jointly(vectors, regularization).unbind(1)
        return dual * scale, probe_dual

    def compute_correction(self, residual: Tensor, regularization: Tensor) -> Tensor:
        return self.backproject(super().solve(residual, regularization))
