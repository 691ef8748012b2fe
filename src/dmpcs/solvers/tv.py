"""Total variation minimization, by the primal-dual method of Chambolle and Pock (2011)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dmpcs.numerics.linalg import compute_inner_product, compute_mean_square
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.lmmse import compute_lmmse_estimate
from dmpcs.solvers.problem import InverseProblem

# Chosen on validation images. On the normalized scale one weight suits every noise level,
# because it is the rate of a Laplace prior on the gradient.
_TV_WEIGHT = 6.0
_PRIMAL_STEP_SIZE = 0.01
_FIELD_STEP_SIZE = 1 / (16 * _PRIMAL_STEP_SIZE)
_RELAXATION = 1.9  # Over-relaxation (Condat, 2013) halves the number of iterations.
_POWER_ITERATION_COUNT = 12


def _compute_gradient(x: Tensor) -> Tensor:
    gradient = x.new_zeros(2, *x.shape)
    torch.sub(x[..., 1:, :], x[..., :-1, :], out=gradient[0, ..., :-1, :])
    torch.sub(x[..., 1:], x[..., :-1], out=gradient[1, ..., :-1])
    return gradient


def _compute_divergence(field: Tensor) -> Tensor:
    divergence = field[0] + field[1]
    divergence[..., 1:, :] -= field[0, ..., :-1, :]
    divergence[..., 1:] -= field[1, ..., :-1]
    return divergence


def _estimate_squared_norm(problem: InverseProblem[Any]) -> Tensor:
    """Return the largest eigenvalue of A A^T with unit-energy rows, by power iteration."""
    operator, row_scales = problem.operator, problem.gram.row_energies.rsqrt()
    vector = torch.ones_like(problem.measurements[:1]).cumsum(1).square().sin()
    for _ in range(_POWER_ITERATION_COUNT):
        unit_vector = vector * compute_mean_square(vector).rsqrt()
        vector = row_scales * operator(operator.adjoint(row_scales * unit_vector))
    return compute_mean_square(vector).sqrt()


class TvState(NamedTuple):
    images: Tensor
    extrapolated: Tensor
    dual_field: Tensor
    dual: Tensor
    dual_step_size: Tensor
    """One step size per measurement, inversely proportional to its row's energy."""
    residual: Tensor

    @property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(compute_inner_product(self.residual, self.residual))


class TvSolver:
    """Minimizes weight TV(x) + |y - A x|^2 / (2 noise_variance), from the LMMSE estimate."""

    iteration_count = 100

    def initialize_state(
        self, problem: InverseProblem[Any], generator: torch.Generator | None
    ) -> TvState:
        images, zeros = compute_lmmse_estimate(problem), torch.zeros_like(problem.measurements)
        row_curvatures = _estimate_squared_norm(problem) * problem.gram.row_energies
        dual_step_size = 1 / (2.2 * _PRIMAL_STEP_SIZE * row_curvatures)
        return TvState(
            images, images, images.new_zeros(2, *images.shape), zeros, dual_step_size, zeros
        )

    def update_state(self, problem: InverseProblem[Any], state: TvState, iteration: int) -> TvState:
        field = state.dual_field.add(_compute_gradient(state.extrapolated), alpha=_FIELD_STEP_SIZE)
        field /= field.square().sum(0).clamp_(min=1).sqrt_()
        field = state.dual_field.lerp(field, _RELAXATION)
        residual = problem.measurements - problem.operator(state.extrapolated)
        damping = 1 + state.dual_step_size * (_TV_WEIGHT * problem.noise_variance)
        dual = state.dual.lerp(
            (state.dual - state.dual_step_size * residual) / damping, _RELAXATION
        )
        images = state.images.lerp(state.extrapolated, _RELAXATION / 2)
        direction = _compute_divergence(field) - problem.operator.adjoint(dual)
        extrapolated = images.add(direction, alpha=2 * _PRIMAL_STEP_SIZE)
        return TvState(images, extrapolated, field, dual, state.dual_step_size, residual)

    def compute_estimate(self, problem: InverseProblem[Any], state: TvState) -> Estimate:
        return Estimate(state.images.lerp(state.extrapolated, 0.5))
