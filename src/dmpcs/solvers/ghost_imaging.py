"""Differential ghost imaging (Ferri et al., 2010): correlating measurements with patterns."""

import math
from typing import Any

import torch
from torch import Tensor

from dmpcs.numerics.linalg import compute_inner_product
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.lmmse import ClosedFormState, LmmseSolver
from dmpcs.solvers.normalization import compute_dc_responses
from dmpcs.solvers.problem import InverseProblem

_ZERO_SUM_THRESHOLD = 1e-4  # A pattern's DC response below this fraction of its norm is rounding.


def compute_dgi_estimate(problem: InverseProblem[Any]) -> Tensor:
    """Return A^T (y - R <y> / <R>), where R holds each pattern's sum, in the image's units.

    The image's mean is <y> / <R>, in which a pattern with a negative sum counts as its negation.
    The correlation has no scale of its own, so it gets the gain that best fits y.
    """
    operator, y = problem.operator, problem.measurements.double()
    responses = compute_dc_responses(problem.gram)
    is_nonzero = responses.abs() > _ZERO_SUM_THRESHOLD * problem.gram.row_energies.sqrt()
    signs = responses.sign() * is_nonzero
    dc = (y @ signs.T / (responses * signs).sum(1)).nan_to_num(0)
    differential = (y - dc @ responses).float()
    correlation = operator.adjoint(differential)
    correlation = correlation - correlation.mean((2, 3), keepdim=True)
    predicted = operator(correlation).double()
    gain = compute_inner_product(predicted, differential) / predicted.square().sum(1, True)
    means = dc / math.sqrt(math.prod(operator.input_shape[1:]))
    return (gain.nan_to_num(0)[..., None, None] * correlation + means[..., None, None]).float()


class DgiSolver(LmmseSolver):
    """A closed-form solver for a problem whose measurements are neither rotated nor centered."""

    def initialize_state(
        self, problem: InverseProblem[Any], generator: torch.Generator | None
    ) -> ClosedFormState:
        estimate = Estimate(compute_dgi_estimate(problem))
        return ClosedFormState(estimate, Diagnostics(torch.zeros_like(problem.noise_variance)))
