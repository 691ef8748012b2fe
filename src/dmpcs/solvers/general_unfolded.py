"""The solver for any operator: an LMMSE data-consistency step and the general network, in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork, RecurrentState
from dmpcs.numerics.linalg import compute_inner_product, sample_signs
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct
from dmpcs.operators.gram import GramFactorization
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.multiscale import DIHEDRAL_ORDER
from dmpcs.solvers.problem import InverseProblem

COVARIANCE_EXPONENT = 0.8
"""The data-consistency step's image covariance is the natural image spectrum to this power."""
MAX_TRAINED_ITERATION_COUNT = 13

_BAND_EDGES = (0.0, 0.12, 0.25, 0.5, 1.5)
# The crossover frequency at the start and in the limit, over the root of the effective rate.
_INITIAL_CROSSOVER, _FINAL_CROSSOVER = 0.7, 1.9
_REGULARIZATION_GROWTH = 6.0  # The noise gains weight as the estimate's error falls.
_SCHEDULE_DECAY = 0.7

GeneralProblem = InverseProblem[GramFactorization]


def _estimate_band_error(problem: GeneralProblem, generator: torch.Generator | None) -> Tensor:
    """Return, per frequency band, the fraction of a random image's power that LMMSE misses."""
    gram, y, shape = problem.gram, problem.measurements, problem.operator.input_shape
    std = gram.prior_variance.sqrt()
    probe = idct(sample_signs(shape, y, generator) * std).expand(len(y), *shape)
    estimate = gram.compute_correction(problem.operator(probe), problem.regularization)
    error = (dct(probe - estimate) / std).square().mean(1).flatten(1)
    frequency = compute_radial_frequency(shape[1], shape[2], y.device).flatten()
    bands = torch.stack([(frequency >= a) & (frequency < b) for a, b in pairwise(_BAND_EDGES)])
    return error @ bands.float().T / bands.sum(1).clamp(min=1)


def _apply_flipped(
    network: GeneralUnfoldedNetwork,
    flip: int,
    images: Sequence[Tensor],
    conditions: Sequence[Tensor],
    state: RecurrentState | None,
) -> tuple[Tensor, RecurrentState]:
    """Apply `network` to each channel of `images` under `flip`. The state stays flipped."""
    axes, is_transposed = [axis for axis in (1, 2) if flip & axis], flip & 4
    inputs = [image.flatten(0, 1).flip(axes) for image in images]
    x, state = network(*(x.mT if is_transposed else x for x in inputs), *conditions, state)
    x = (x.mT if is_transposed else x).flip(axes).nan_to_num(0, 0, 0)
    return x.unflatten(0, images[0].shape[:2]), state


class GeneralState(NamedTuple):
    images: Tensor
    residual: Tensor
    accepted_images: Tensor
    """`images`, or an earlier iterate if the run has drifted beyond its trained length."""
    accepted_residual: Tensor
    initial_images: Tensor
    """The LMMSE estimate."""
    effective_rate: Tensor
    operator_features: Tensor
    recurrent_states: tuple[RecurrentState | None, ...]

    @property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(compute_inner_product(self.accepted_residual, self.accepted_residual))


@dataclass(frozen=True)
class GeneralUnfoldedSolver:
    """Starts from the LMMSE estimate. No iteration depends on how many follow it."""

    network: GeneralUnfoldedNetwork
    iteration_count: int
    flip_count: int = 1
    """The number of dihedral transforms that each iteration averages."""

    def initialize_state(
        self, problem: GeneralProblem, generator: torch.Generator | None
    ) -> GeneralState:
        gram, y = problem.gram, problem.measurements
        images, _, probe_dual = gram.compute_data_step(y, problem.regularization)
        degrees_of_freedom = compute_inner_product(gram.trace_probe, gram.apply_gram(probe_dual))
        rate = degrees_of_freedom.detach() / math.prod(problem.operator.input_shape) + 1e-4
        noise_fraction = problem.noise_variance * (gram.trace_probe * probe_dual).mean(1, True)
        band_error = _estimate_band_error(problem, generator).clamp(max=2)
        features = torch.cat([rate.log() / 2 + 1, noise_fraction.sqrt(), band_error.sqrt()], 1)
        return GeneralState(
            images, y, images, y, images, rate, features.detach(), (None,) * self.flip_count
        )

    def update_state(
        self, problem: GeneralProblem, state: GeneralState, iteration: int
    ) -> GeneralState:
        gram, operator, progress = problem.gram, problem.operator, 1 - _SCHEDULE_DECAY**iteration
        regularization = problem.regularization * _REGULARIZATION_GROWTH**progress
        if iteration:
            correction, dual, probe_dual = gram.compute_data_step(state.residual, regularization)
        else:  # The first correction is the step from zero, which is the initial estimate.
            correction = state.images
            dual, probe_dual = gram.solve_with_probe(state.residual, regularization)
        # The minimum-variance step size for A^T W: tr(A^T W A) / tr((A^T W A)^2).
        response = gram.apply_row_gram(probe_dual)
        trace = compute_inner_product(gram.trace_probe, response)
        gradient = operator.adjoint(dual * trace / compute_inner_product(response, response))

        log_residual = (dual * state.residual).mean(1, keepdim=True).add(1e-6).log() / 4
        schedule = [torch.full_like(log_residual, x) for x in (progress, 1 / (iteration + 1))]
        condition = torch.cat([state.operator_features, log_residual, *schedule], 1)
        crossover = _INITIAL_CROSSOVER * (_FINAL_CROSSOVER / _INITIAL_CROSSOVER) ** progress
        conditions = [
            x[:, None].expand(-1, operator.input_shape[0], -1).flatten(0, 1)
            for x in (state.effective_rate.sqrt() * crossover, condition)
        ]
        outputs = [
            _apply_flipped(
                self.network, flip, [state.images, correction, gradient], conditions, recurrent
            )
            for flip, recurrent in zip(DIHEDRAL_ORDER, state.recurrent_states, strict=False)
        ]
        images = accepted_images = torch.stack([output for output, _ in outputs]).mean(0)
        residual = accepted_residual = problem.measurements - operator(images)
        if iteration >= MAX_TRAINED_ITERATION_COUNT:
            is_better = (
                compute_inner_product(residual, residual) < state.diagnostics.residual_energy
            )
            accepted_images = images.where(is_better[..., None, None], state.accepted_images)
            accepted_residual = residual.where(is_better, state.accepted_residual)
        return state._replace(
            images=images,
            residual=residual,
            accepted_images=accepted_images,
            accepted_residual=accepted_residual,
            recurrent_states=tuple(recurrent for _, recurrent in outputs),
        )

    def compute_estimate(self, problem: GeneralProblem, state: GeneralState) -> Estimate:
        """Apply a final data-consistency step, for the residual that noise does not explain."""
        gram, residual, regularization = (
            problem.gram,
            state.accepted_residual,
            problem.regularization,
        )
        error_power = gram.estimate_signal_power(residual, problem.noise_variance, regularization)
        correction = gram.compute_correction(residual, regularization / error_power.clamp(1e-3, 1))
        return Estimate(state.accepted_images + correction)
