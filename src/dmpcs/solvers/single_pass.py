"""Problems of the `spectral` operator that leave message passing nothing to iterate on."""

from dataclasses import dataclass

import torch

from dmpcs.models.base import SpectralDenoiser
from dmpcs.numerics.transforms import dct, idct
from dmpcs.solvers import oamp
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.error_estimation import estimate_single_pass_error
from dmpcs.solvers.lmmse import ClosedFormState, LmmseSolver, compute_lmmse_estimate
from dmpcs.solvers.problem import MIN_ITERATED_MEASUREMENT_COUNT, RowOrthogonalProblem


def needs_iteration(problem: RowOrthogonalProblem) -> bool:
    """Return whether message passing can add anything to a single pass over `problem`."""
    has_projections = problem.gram.operator.projection_count >= MIN_ITERATED_MEASUREMENT_COUNT
    return has_projections and bool(problem.scale.any())


@dataclass(frozen=True)
class SinglePassSolver(LmmseSolver):
    """For a problem that needs no iteration: denoises full noisy data, or else is LMMSE."""

    denoiser: SpectralDenoiser

    def initialize_state(
        self, problem: RowOrthogonalProblem, generator: torch.Generator | None
    ) -> ClosedFormState:
        variance, zero = problem.noise_variance, torch.zeros_like(problem.noise_variance)
        if not len(problem.gram.operator.weights) and variance.any():
            noisy = oamp.merge_input(problem, problem.measurements[:, :0])
            denoised = self.denoiser(noisy[:, 0], lambda f: variance[..., None] + 0 * f)
            coefficients = denoised.nan_to_num(0, 0, 0)[:, None]
            images, diagnostics = idct(coefficients), Diagnostics(zero, noisy, variance)
        else:
            coefficients = dct(images := compute_lmmse_estimate(problem))
            diagnostics = Diagnostics(zero, coefficients, zero)
        estimate = Estimate(images, estimate_single_pass_error(problem, coefficients))
        return ClosedFormState(estimate, diagnostics)
