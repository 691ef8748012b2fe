"""The orthogonal AMP update that DMP and DMP-DUN share.

Vectors here are weighted high-frequency coefficients, in which A = P H has orthonormal rows and
the denoiser's input noise is white. With undersampling ratio d and noise variance s:

    tau = mean((y - A e)^2) (1/d - 1) + s     the state evolution
    r   = e + A^T (y - A e) / d               = x + white noise of variance tau
    x^  = denoiser(r, tau)
    a   = 1 - mean((x^ - r)^2) / tau          the divergence of an MMSE denoiser
    e   = (x^ - a r) / (1 - a)                the Onsager correction
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dmpcs.numerics.linalg import (
    compute_inner_product,
    compute_mean_square,
    solve_conjugate_gradient,
)
from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.solvers.multiscale import DenoiserInputTransform
from dmpcs.solvers.problem import RowOrthogonalProblem

# Chosen on validation images.
_MIN_RELATIVE_DIVERGENCE = 0.3  # A fraction of d, which is the divergence at a fixed point.
MAX_DIVERGENCE = 0.95
_FINAL_CROSSOVER = 1.4  # The last crossover frequency, over the square root of the rate.
_PROJECTION_ITERATION_FACTOR = 0.6  # Over the square root of the rate.
_MAX_PROJECTION_ITERATION_COUNT = 12
_MIN_VARIANCE = 1e-12
# Between these cutoff frequencies the denoiser's condition is outside its training range, which
# costs up to 4 dB. It is then given the lower one.
_MAX_TRAINED_CUTOFF, _FULL_SAMPLING_CUTOFF = 0.93, 1.3


class OampState(NamedTuple):
    extrinsic_mean: Tensor
    """e"""
    residual: Tensor
    """y - A e"""
    tau: Tensor
    denoiser_input: Tensor
    """r"""


class DenoisedSignal(NamedTuple):
    """x^, split as `RowOrthogonalOperator.split_coefficients` does."""

    low: Tensor
    high: Tensor
    residual: Tensor
    """y - A x^, over the random projections."""


def split_measurements(problem: RowOrthogonalProblem) -> tuple[Tensor, Tensor]:
    """Return the low-frequency measurements and the random projections of `problem`."""
    return problem.gram.operator.split_measurements(problem.measurements)


def compute_tau(problem: RowOrthogonalProblem, residual: Tensor) -> Tensor:
    """Return the (batch, 1) noise variance of the denoiser input for the extrinsic `residual`."""
    amplification = 1 / problem.gram.operator.undersampling_ratio - 1
    return compute_mean_square(residual) * amplification + problem.noise_variance + _MIN_VARIANCE


def _build_state(problem: RowOrthogonalProblem, mean: Tensor, residual: Tensor) -> OampState:
    operator = problem.gram.operator
    gradient_step = operator.apply_hartley_adjoint(residual / operator.undersampling_ratio)
    return OampState(mean, residual, compute_tau(problem, residual), mean + gradient_step)


def initialize_oamp(problem: RowOrthogonalProblem) -> OampState:
    """Return the state for e = 0."""
    _, projections = split_measurements(problem)
    zeros = projections.new_zeros(len(projections), len(problem.gram.operator.weights))
    return _build_state(problem, zeros, projections)


def merge_input(problem: RowOrthogonalProblem, high: Tensor) -> Tensor:
    """Return (batch, channel, height, width) coefficients: the measured lows, and `high`."""
    return problem.gram.operator.merge_coefficients(split_measurements(problem)[0], high)


def split_output(problem: RowOrthogonalProblem, coefficients: Tensor) -> DenoisedSignal:
    """Split denoised (batch, channel, height, width) `coefficients`, and measure them."""
    operator, (_, projections) = problem.gram.operator, split_measurements(problem)
    low, high = operator.split_coefficients(coefficients)
    return DenoisedSignal(low, high, projections - operator.apply_hartley(high))


def compute_input_residual(problem: RowOrthogonalProblem, state: OampState) -> Tensor:
    """Return y - A r, which follows from linearity."""
    return state.residual * (1 - 1 / problem.gram.operator.undersampling_ratio)


def compute_input_variance(problem: RowOrthogonalProblem, state: OampState) -> Tensor:
    """Return the (batch, 1) noise variance per pixel of the denoiser input."""
    operator = problem.gram.operator
    low_energy = problem.noise_variance * len(operator.low_frequency_indices)
    return (state.tau * operator.total_noise_gain + low_energy) / math.prod(operator.input_shape)


def build_input_transform(
    problem: RowOrthogonalProblem,
    tau: Tensor,
    noisy: Tensor,
    passband_shape: tuple[int, int],
    iteration: int,
    channel_index: int = 0,
) -> DenoiserInputTransform:
    """Return the transform for one channel of the (batch, channel, height, width) `noisy`."""
    operator = problem.gram.operator
    cutoff = operator.cutoff_frequencies[channel_index]
    if cutoff < _FULL_SAMPLING_CUTOFF:
        cutoff = min(cutoff, _MAX_TRAINED_CUTOFF)
    contrast = problem.gram.contrasts[:, channel_index, None, None]

    def compute_noise_spectrum(frequency: Tensor) -> Tensor:
        high_variance = tau[..., None] * operator.compute_noise_gain(frequency, channel_index)
        return torch.where(frequency < cutoff, problem.noise_variance[..., None], high_variance)

    return DenoiserInputTransform(
        noisy[:, channel_index], compute_noise_spectrum, passband_shape, iteration, cutoff, contrast
    )


def compute_signal_fraction(residual: Tensor, noise_variance: Tensor) -> Tensor:
    """Return max(0, 1 - noise_variance / mean(residual**2)), with shape (batch, 1)."""
    return (1 - noise_variance / (compute_mean_square(residual) + _MIN_VARIANCE)).clamp(min=0)


def compute_divergence(problem: RowOrthogonalProblem, state: OampState, denoised: Tensor) -> Tensor:
    """Return a, with shape (batch, 1). The stopband is 0 in `denoised`, and contributes nothing."""
    ratio = problem.gram.operator.undersampling_ratio
    terms = (1 - (denoised - state.denoiser_input).square() / state.tau) * (denoised != 0)
    signal_fraction = compute_signal_fraction(state.residual, problem.noise_variance)
    divergence = terms.mean(1, keepdim=True).maximum(
        _MIN_RELATIVE_DIVERGENCE * ratio * signal_fraction
    )
    return divergence.clamp(max=min(ratio, MAX_DIVERGENCE))


def apply_onsager_correction(output: Tensor, input_: Tensor, divergence: Tensor) -> Tensor:
    """Remove from a denoiser's `output` the part that is correlated with its input's noise."""
    return (output - divergence * input_) / (1 - divergence)


def reset_if_diverged(
    problem: RowOrthogonalProblem, mean: Tensor, residual: Tensor, fallback: DenoisedSignal
) -> OampState:
    """Return the state for `mean`, or for `fallback` where `residual` exceeds the measurements."""
    _, y = split_measurements(problem)
    is_stable = compute_inner_product(residual, residual) <= compute_inner_product(y, y)
    mean, residual = (
        mean.where(is_stable, fallback.high),
        residual.where(is_stable, fallback.residual),
    )
    return _build_state(problem, mean, residual)


def apply_damped_update(
    problem: RowOrthogonalProblem,
    state: OampState,
    denoised: DenoisedSignal,
    divergence: Tensor,
    step_size: Tensor | float,
    fallback: DenoisedSignal,
) -> OampState:
    """Move `step_size` of the way to the extrinsic mean of `denoised`; see `reset_if_diverged`."""
    input_residual = compute_input_residual(problem, state)
    mean = apply_onsager_correction(denoised.high, state.denoiser_input, divergence)
    residual = apply_onsager_correction(denoised.residual, input_residual, divergence)
    mean, residual = (
        state.extrinsic_mean.lerp(mean, step_size),
        state.residual.lerp(residual, step_size),
    )
    return reset_if_diverged(problem, mean, residual, fallback)


def apply_final_projection(problem: RowOrthogonalProblem, signal: DenoisedSignal) -> Tensor:
    """Return the DCT coefficients of `signal`, matched to the measurements within their noise.

    A^T (y - A x) alone would amplify high-frequency noise when the weights are undone, which costs
    0.4 dB at 1%. So the correction is first weighted by each coefficient's posterior variance.
    """
    operator, prior_variance = problem.gram.operator, problem.gram.high_variance
    root_rate = math.sqrt(operator.sampling_rate)
    crossover = prior_variance.new_full((), _FINAL_CROSSOVER * root_rate)
    typical_tau = compute_natural_image_spectrum(crossover) / operator.compute_noise_gain(
        crossover, 0
    )
    posterior_variance = prior_variance / (prior_variance + typical_tau)

    def backproject(dual: Tensor) -> Tensor:
        return posterior_variance * operator.apply_hartley_adjoint(dual)

    residual = compute_signal_fraction(signal.residual, problem.noise_variance) * signal.residual
    iteration_count = math.ceil(_PROJECTION_ITERATION_FACTOR / root_rate)
    iteration_count = min(iteration_count, _MAX_PROJECTION_ITERATION_COUNT)
    correction = backproject(
        solve_conjugate_gradient(
            lambda dual: operator.apply_hartley(backproject(dual)), residual, iteration_count
        )
    )
    remainder = residual - operator.apply_hartley(correction)
    high = signal.high + (correction + operator.apply_hartley_adjoint(remainder))
    low = signal.low.where(problem.noise_variance > 0, split_measurements(problem)[0])
    return operator.merge_coefficients(low, high)
