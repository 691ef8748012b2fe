"""Estimating an unknown noise level, by the method that the operator's structure allows."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from dmpcs.models.base import SpectralDenoiser
from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.numerics.linalg import compute_mean_square
from dmpcs.operators.gram import GramFactorization
from dmpcs.solvers import oamp
from dmpcs.solvers.chroma import denoise_chroma
from dmpcs.solvers.cross_validation import refine_noise_std
from dmpcs.solvers.divergence import estimate_divergence, get_probe_direction
from dmpcs.solvers.multiscale import compute_passband_shape
from dmpcs.solvers.noise_regression import predict_noise_std
from dmpcs.solvers.normalization import build_problem
from dmpcs.solvers.problem import MIN_ITERATED_MEASUREMENT_COUNT, RowOrthogonalProblem
from dmpcs.solvers.single_pass import needs_iteration

# Chosen on validation images. Bandwidths are relative to the square root of the sampling rate.
_BANDWIDTHS = (1.0, 1.4, 1.8, 2.2, 2.6, 2.6, 2.6, 2.6)
_PERTURBATION = 0.1
_STEP_SIZE = 0.9
_BURN_IN_COUNT = 3

_CHI_SQUARED_MEDIAN = 0.455
_NOISE_BAND_DIVISOR = 8  # The highest eighth of the frequencies is taken as noise.
_MAX_FLOOR_RATIO = 1.4
_MIN_NULL_SPACE_COUNT = 32
_MAX_REFINED_RATE = 0.8
_MIN_BAND_FRACTION = 0.25  # Of the weakest measurements' std. A level of 0 cannot be refined.


def _estimate_by_state_evolution(
    problem: RowOrthogonalProblem,
    denoiser: SpectralDenoiser,
    chroma_denoiser: SpectralDenoiser | None = None,
) -> Tensor:
    """Return the noise variance after a short run that uses the Monte Carlo divergence.

    The residual's power is the extrinsic mean's error plus the noise. An MMSE denoiser's
    divergence a gives that error as tau a / (1 - a), and the remainder is noise.
    """
    operator, message = problem.gram.operator, oamp.initialize_oamp(problem)
    root_rate = math.sqrt(operator.sampling_rate)
    for iteration, bandwidth in enumerate(_BANDWIDTHS):
        tau, shape = (
            message.tau,
            compute_passband_shape(operator.input_shape, bandwidth * root_rate),
        )
        perturbation = _PERTURBATION * tau.sqrt() * get_probe_direction(operator, iteration + 1)
        outputs = []
        for high in (message.denoiser_input, message.denoiser_input + perturbation):
            noisy = oamp.merge_input(problem, high)
            transform = oamp.build_input_transform(problem, tau, noisy, shape, iteration)
            luma = transform.denoise(denoiser, noisy[:, 0])
            output = denoise_chroma(
                problem, chroma_denoiser, tau, noisy, luma, bandwidth, iteration
            )
            outputs.append(oamp.split_output(problem, output))
        denoised, perturbed = outputs
        divergence = estimate_divergence(perturbed.high - denoised.high, perturbation)
        divergence = divergence.clamp(0, oamp.MAX_DIVERGENCE)
        message = oamp.apply_damped_update(
            problem, message, denoised, divergence, _STEP_SIZE, denoised
        )
        error = tau * divergence / (1 - divergence)
        noise_variance = (compute_mean_square(message.residual) - error).clamp(min=0)
        if iteration >= _BURN_IN_COUNT:
            problem = replace(problem, noise_variance=noise_variance)
            message = message._replace(tau=oamp.compute_tau(problem, message.residual))
    return noise_variance


def estimate_row_orthogonal_noise_std(
    problem: RowOrthogonalProblem,
    seed: int,
    denoiser: SpectralDenoiser,
    chroma_denoiser: SpectralDenoiser | None = None,
) -> Tensor:
    """Return the (batch, 1) noise std in measurement units. `problem` was built for zero noise."""
    if needs_iteration(problem):
        variance = _estimate_by_state_evolution(problem, denoiser, chroma_denoiser)
        return variance.sqrt() * problem.scale
    band_count = problem.measurements.shape[1] // _NOISE_BAND_DIVISOR
    if len(problem.gram.operator.weights) or band_count < MIN_ITERATED_MEASUREMENT_COUNT:
        return torch.zeros_like(problem.scale)
    # Under full sampling the highest frequencies are noise, unless the image has sharp edges.
    floor = problem.measurements[:, -band_count:].square().median(1, keepdim=True).values
    floor_std = (floor / _CHI_SQUARED_MEDIAN).sqrt() * problem.scale
    return floor_std.minimum(_MAX_FLOOR_RATIO * predict_noise_std(problem, seed))


def estimate_general_noise_std(
    gram: GramFactorization, measurements: Tensor, network: GeneralUnfoldedNetwork, seed: int
) -> Tensor:
    """Return the (batch, 1) noise std of float64 (batch, measurement_count) `measurements`.

    Null-space measurements are pure noise, and give it directly if there are enough of them.
    Explicit patterns are often random, and then only the network can tell noise from aliasing.
    """
    y, null_space = gram.rotate(measurements)
    if null_space.shape[1] >= _MIN_NULL_SPACE_COUNT:
        return compute_mean_square(null_space).sqrt()
    problem = build_problem(gram, y, y.new_zeros(len(y), 1))
    is_undersampled = y.shape[1] < _MAX_REFINED_RATE * math.prod(gram.operator.input_shape)
    if not (gram.has_explicit_patterns and is_undersampled):
        return predict_noise_std(problem, seed)
    band_std = gram.estimate_noise_band_power(problem.measurements).sqrt() * problem.scale
    noise_std = predict_noise_std(problem, seed, _MIN_BAND_FRACTION * band_std)
    return refine_noise_std(gram, y, noise_std, network, seed)
