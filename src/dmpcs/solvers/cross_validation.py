"""Refining an estimated noise level by generalized cross-validation (Golub et al., 1979).

It selects the level at which the general network best predicts a held-out measurement. That
level also covers errors of the forward model, such as blur.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.numerics.linalg import (
    compute_inner_product,
    create_generator,
    sample_signs,
)
from dmpcs.operators.gram import GramFactorization
from dmpcs.solvers.base import solve_problem
from dmpcs.solvers.general_unfolded import GeneralProblem, GeneralUnfoldedSolver
from dmpcs.solvers.normalization import build_problem

# Chosen on validation images.
_CANDIDATE_FACTORS = (0.1, 0.4, 1.0, 2.0)
_ITERATION_COUNT = 2
_PERTURBATION = 0.05
_MEASUREMENTS_PER_WINDOW = 100
_INVERSE_TEMPERATURE = 25


def _compute_gcv_score(
    problem: GeneralProblem, network: GeneralUnfoldedNetwork, seed: int
) -> Tensor:
    """Return log(residual power / (1 - divergence)^2), with shape (batch, 1).

    It is a mean over image windows, so that smooth regions, where noise is visible, count fully.
    """
    y, operator = problem.measurements, problem.operator
    solver = GeneralUnfoldedSolver(network, _ITERATION_COUNT)
    signs = sample_signs(y.shape[1:], y, create_generator(seed))
    perturbation = _PERTURBATION * problem.noise_variance.sqrt() * signs
    fitted, perturbed = (
        operator(solve_problem(solver, replace(problem, measurements=values), seed).images)
        for values in (y, y + perturbation)
    )
    residual, input_change, unfitted_change = (
        operator.adjoint(values * problem.gram.row_energies.rsqrt())
        for values in (y - fitted, perturbation, perturbation + fitted - perturbed)
    )
    window_size = math.sqrt(_MEASUREMENTS_PER_WINDOW * math.prod(operator.input_shape) / y.shape[1])
    rows, columns = (max(1, round(size / window_size)) for size in operator.input_shape[1:])
    residual_power, response, input_power = (
        adaptive_avg_pool2d(values, (rows, columns)).flatten(1)
        for values in (residual**2, input_change * unfitted_change, input_change**2)
    )
    unfitted_fraction = (response / input_power).clamp(min=1e-4)
    scores = (residual_power * (problem.scale / unfitted_fraction) ** 2).log()
    return scores.nan_to_num(0, 0, 0).mean(1, keepdim=True)


def refine_noise_std(
    gram: GramFactorization,
    measurements: Tensor,
    noise_std: Tensor,
    network: GeneralUnfoldedNetwork,
    seed: int,
) -> Tensor:
    """Return the best multiple of the (batch, 1) `noise_std`, for rotated `measurements`."""
    candidates = noise_std * noise_std.new_tensor(_CANDIDATE_FACTORS)
    problems = (build_problem(gram, measurements, level) for level in candidates.split(1, 1))
    scores = torch.cat([_compute_gcv_score(problem, network, seed) for problem in problems], 1)
    return compute_inner_product((-_INVERSE_TEMPERATURE * scores).softmax(1), candidates)
