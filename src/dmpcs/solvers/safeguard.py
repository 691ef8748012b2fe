"""Bounding a network's loss against LMMSE, from the measurements alone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from dmpcs.solvers.base import Estimate, Solver
from dmpcs.solvers.general_unfolded import GeneralProblem, GeneralState, GeneralUnfoldedSolver
from dmpcs.solvers.lmmse import compute_lmmse_estimate
from dmpcs.solvers.problem import InverseProblem

# Chosen on validation images and synthetic scenes.
_TEXTURE_QUANTILE = 0.25
_TEXTURE_ERROR_RATIO = 0.04  # The network's error power over the power of the finest texture.
_TOLERATED_ERROR = 0.02  # Of the image's power: the network's error even under full sampling.
_MAX_ERROR_RATIO = 0.5


def _compute_power(images: Tensor) -> Tensor:
    return images.square().mean((1, 2, 3), keepdim=True)


def _compute_local_mean(images: Tensor, size: int) -> Tensor:
    for kernel, padding in (((size, 1), (size // 2, 0)), ((1, size), (0, size // 2))):
        images = avg_pool2d(images, kernel, 1, padding, count_include_pad=False)
    return images


def restore_texture(problem: GeneralProblem, images: Tensor) -> Tensor:
    """Return (batch, channel, height, width) `images` with part of their residual added back.

    The network smooths fine texture even far above the noise, and the final data-consistency step
    takes that residual for noise. The gain is 0 for an image with flat regions.
    """
    residual = problem.measurements - problem.operator(images)
    correction = problem.gram.compute_correction(residual, problem.regularization)
    texture = _compute_local_mean((images - _compute_local_mean(images, 3)).square(), 5).flatten(1)
    texture_power = texture.kthvalue(1 + int(_TEXTURE_QUANTILE * texture.shape[1])).values
    error_power = _TEXTURE_ERROR_RATIO * texture_power[:, None, None, None]
    return images + correction * (error_power / (error_power + _compute_power(correction) + 1e-20))


def compute_network_weight(output: Tensor, consistent: Tensor, linear: Tensor) -> Tensor:
    """Return the (batch, 1, 1, 1) weight of `consistent`, in a mean with the `linear` estimate.

    `consistent` is the network's `output` after the final data-consistency step. That step reveals
    the network's error where it was measured. If it is large beside the network's whole change to
    `linear`, the change is mostly error too. The weight is 1 in a run that converges.
    """
    error = _compute_power(consistent - output) - _TOLERATED_ERROR * _compute_power(linear)
    error_ratio = error / (_compute_power(consistent - linear) + 1e-20)
    return 1 / (1 + (error_ratio - _MAX_ERROR_RATIO).clamp(min=0))


@dataclass(frozen=True)
class SafeguardedSolver(GeneralUnfoldedSolver):
    """For inference: moves the result toward LMMSE if the network fits the measurements badly."""

    def compute_estimate(self, problem: GeneralProblem, state: GeneralState) -> Estimate:
        consistent = super().compute_estimate(problem, state).images
        weight = compute_network_weight(state.accepted_images, consistent, state.initial_images)
        if problem.noise_variance.any():
            consistent = restore_texture(problem, consistent)
        return Estimate(state.initial_images.lerp(consistent, weight))


@dataclass(frozen=True)
class LineSolver:
    """For a single row or column: the mean of the estimates of `solver` and of LMMSE.

    The networks were trained on images, and LMMSE is better than they are on a smooth line, such
    as a spectrum. The error estimate is not calibrated for the mean.
    """

    solver: Solver[Any]

    @property
    def iteration_count(self) -> int:
        return self.solver.iteration_count

    def initialize_state(
        self, problem: InverseProblem[Any], generator: torch.Generator | None
    ) -> Any:
        return self.solver.initialize_state(problem, generator)

    def update_state(self, problem: InverseProblem[Any], state: Any, iteration: int) -> Any:
        return self.solver.update_state(problem, state, iteration)

    def compute_estimate(self, problem: InverseProblem[Any], state: Any) -> Estimate:
        images = self.solver.compute_estimate(problem, state).images
        return Estimate((images + compute_lmmse_estimate(problem)) / 2)
