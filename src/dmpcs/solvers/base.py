"""The solver protocol, and the loop that drives it.

The first axis of every tensor indexes images that share an operator. A per-image scalar has
the shape (batch, 1). All values are on the problem's normalized scale.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from dmpcs.numerics.linalg import create_generator
from dmpcs.numerics.transforms import dct
from dmpcs.solvers.problem import InverseProblem


class Estimate(NamedTuple):
    """A solver's result so far."""

    images: Tensor
    """(batch, channel, height, width) pixels."""
    squared_error: Tensor | None = None
    """The predicted sum of squared errors, if the solver can predict it; NaN for an image where
    the prediction is not calibrated."""


class Diagnostics(NamedTuple):
    """What a report shows of one iteration."""

    residual_energy: Tensor
    """|y - A x|^2 over the iterated measurements, before any final projection."""
    denoiser_input: Tensor | None = None
    """Its (batch, channel, height, width) DCT coefficients, if there is a state evolution."""
    input_variance: Tensor | None = None
    """The predicted noise variance per pixel of `denoiser_input`."""


class SolverState(Protocol):
    """Everything that changes between iterations, as a NamedTuple."""

    @property
    def diagnostics(self) -> Diagnostics: ...


StateT = TypeVar("StateT", bound=SolverState)


class Solver(Protocol[StateT]):
    """An iterative method. It has no state of its own, and no iteration waits for the host."""

    @property
    def iteration_count(self) -> int: ...

    def initialize_state(
        self, problem: InverseProblem[Any], generator: torch.Generator | None
    ) -> StateT:
        """Return the state before iteration 0. Random values come from `generator`."""

    def update_state(self, problem: InverseProblem[Any], state: StateT, iteration: int) -> StateT:
        """Return the state after the zero-based `iteration`."""

    def compute_estimate(self, problem: InverseProblem[Any], state: StateT) -> Estimate:
        """Return the estimate of a `state` that has had at least one iteration."""


class SolverRun(NamedTuple):
    """One component's solver, problem and current state."""

    solver: Solver[Any]
    problem: InverseProblem[Any]
    state: SolverState

    def compute_estimate(self) -> Estimate:
        return self.solver.compute_estimate(self.problem, self.state)


def run_solvers(
    solvers: Sequence[Solver[Any]],
    problems: Sequence[InverseProblem[Any]],
    seed: int,
    is_guided: bool = False,
) -> Iterator[list[SolverRun]]:
    """Advance each of `solvers` on its problem, and yield all runs after each iteration.

    A solver with fewer iterations keeps its last state. If `is_guided`, the first component's
    latest estimate is the `guide` of the other problems.
    """
    runs = [
        SolverRun(solver, problem, solver.initialize_state(problem, create_generator(seed)))
        for solver, problem in zip(solvers, problems, strict=True)
    ]
    for iteration in range(max(solver.iteration_count for solver in solvers)):
        guide = None
        for index, (solver, problem, state) in enumerate(runs):
            if iteration < solver.iteration_count:
                state = solver.update_state(replace(problem, guide=guide), state, iteration)
                runs[index] = SolverRun(solver, problem, state)
            if is_guided and not index and len(runs) > 1:
                guide = dct(runs[0].compute_estimate().images[:, 0])
        yield list(runs)


def solve_problem(solver: Solver[Any], problem: InverseProblem[Any], seed: int) -> Estimate:
    """Run `solver` on `problem` to its last iteration, with random values from `seed`."""
    (run,) = deque(run_solvers([solver], [problem], seed), maxlen=1).pop()
    return run.compute_estimate()
