"""The linear minimum mean squared error estimate under the natural image spectrum."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.problem import InverseProblem


def compute_lmmse_estimate(problem: InverseProblem[Any]) -> Tensor:
    """Return C A^T (A C A^T + noise)^-1 y, as (batch, channel, height, width) pixels."""
    return problem.gram.compute_correction(problem.measurements, problem.regularization)


class ClosedFormState(NamedTuple):
    estimate: Estimate
    diagnostics: Diagnostics


class LmmseSolver:
    """A closed-form solver: the initial state is the result."""

    iteration_count = 1

    def initialize_state(
        self, problem: InverseProblem[Any], generator: torch.Generator | None
    ) -> ClosedFormState:
        estimate = Estimate(compute_lmmse_estimate(problem))
        return ClosedFormState(estimate, Diagnostics(torch.zeros_like(problem.noise_variance)))

    def update_state(
        self, problem: InverseProblem[Any], state: ClosedFormState, iteration: int
    ) -> ClosedFormState:
        return state

    def compute_estimate(self, problem: InverseProblem[Any], state: ClosedFormState) -> Estimate:
        return state.estimate
