"""DMP-DUN: a fixed number of message-passing iterations with learned components."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dmpcs.models.base import SpectralDenoiser
from dmpcs.models.unfolded import UnfoldedNetwork
from dmpcs.numerics.linalg import compute_inner_product
from dmpcs.numerics.transforms import idct
from dmpcs.solvers import oamp
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.chroma import denoise_chroma
from dmpcs.solvers.error_estimation import (
    ErrorFeatures,
    compute_unfolded_error_features,
    predict_calibrated_error,
)
from dmpcs.solvers.multiscale import compute_passband_shape
from dmpcs.solvers.problem import RowOrthogonalProblem

# Bandwidths over the square root of the sampling rate: for the initial denoiser, and for the
# first and last evaluations of the main one.
_INITIAL_BANDWIDTH, _FIRST_BANDWIDTH, _LAST_BANDWIDTH = 0.75, 1.3, 2.75


def _compute_multipliers(
    problem: RowOrthogonalProblem, message: oamp.OampState, coefficients: Tensor
) -> tuple[Tensor, ...]:
    """Return four learned (batch, 1) multipliers that depend on the rate and the noise."""
    noise_fraction = 1 - oamp.compute_signal_fraction(message.residual, problem.noise_variance)
    ones = torch.ones_like(noise_fraction)
    log_ratio = math.log(problem.gram.operator.undersampling_ratio) / 2 + 1
    return (torch.cat([ones, ones * log_ratio, noise_fraction], 1) @ coefficients).exp().chunk(4, 1)


def _propagate_correction(
    problem: RowOrthogonalProblem,
    previous: oamp.OampState,
    current: oamp.OampState,
    denoised: oamp.DenoisedSignal,
    luma_change: Tensor,
    step_size: Tensor,
) -> tuple[Tensor, Tensor, oamp.DenoisedSignal]:
    """Return the extrinsic mean, its residual and `denoised`, after adding `luma_change`.

    The block is linear in the change of r, so its divergence is its slope against that change.
    """
    operator = problem.gram.operator
    padding = 0, 0, 0, 0, 0, operator.input_shape[0] - 1
    low_change, change = operator.split_coefficients(pad(luma_change[:, None], padding))
    measured_change = operator.apply_hartley(change)
    denoised = oamp.DenoisedSignal(
        denoised.low + low_change, denoised.high + change, denoised.residual - measured_change
    )
    input_change = current.denoiser_input - previous.denoiser_input
    measured_input_change = oamp.compute_input_residual(
        problem, previous
    ) - oamp.compute_input_residual(problem, current)
    input_energy = compute_inner_product(input_change, input_change) + 1e-20
    slope = (compute_inner_product(change, input_change) / input_energy).clamp(
        -1, oamp.MAX_DIVERGENCE
    )
    mean_step = oamp.apply_onsager_correction(change, input_change, slope)
    measured_step = oamp.apply_onsager_correction(measured_change, measured_input_change, slope)
    mean = current.extrinsic_mean + step_size * mean_step
    residual = current.residual - step_size * measured_step
    return mean, residual, denoised


class UnfoldedState(NamedTuple):
    message: oamp.OampState
    denoised: oamp.DenoisedSignal
    recurrent_features: Tensor | None
    uncorrected_tau: Tensor
    """tau before the last correction block."""
    divergence: Tensor
    diagnostics: Diagnostics


@dataclass(frozen=True)
class UnfoldedSolver:
    """Iteration 0 is the initial denoiser; each later one is Theorem 1's step (Eq. 9) twice.

    First come a gradient step and the denoiser, with learned multipliers. Then a correction block
    replaces D_t and the divergence in the next gradient step. The network sees the luma only.
    """

    network: UnfoldedNetwork
    calibration: Sequence[float] | None = None
    chroma_denoiser: SpectralDenoiser | None = None
    """For jointly sampled chroma channels."""

    @property
    def iteration_count(self) -> int:
        return self.network.step_count + 1

    def _compute_bandwidth(self, iteration: int) -> float:
        """Grow the bandwidth geometrically."""
        remaining = (self.network.step_count - iteration) / max(1, self.network.step_count - 1)
        bandwidth = _LAST_BANDWIDTH * (_FIRST_BANDWIDTH / _LAST_BANDWIDTH) ** remaining
        return bandwidth if iteration else _INITIAL_BANDWIDTH

    def initialize_state(
        self, problem: RowOrthogonalProblem, generator: torch.Generator | None
    ) -> UnfoldedState:
        message, (low, _) = oamp.initialize_oamp(problem), oamp.split_measurements(problem)
        denoised = oamp.DenoisedSignal(low, message.extrinsic_mean, message.residual)
        zero = torch.zeros_like(message.tau)
        return UnfoldedState(message, denoised, None, message.tau, zero, Diagnostics(zero))

    def update_state(
        self, problem: RowOrthogonalProblem, state: UnfoldedState, iteration: int
    ) -> UnfoldedState:
        network, previous = self.network, state.message
        variance_multiplier, odds_multiplier, step_size, correction_step_size = (
            _compute_multipliers(problem, previous, network.coefficients[iteration])
        )
        noisy = oamp.merge_input(problem, previous.denoiser_input)
        bandwidth = self._compute_bandwidth(iteration)
        # A small image rounds to a smaller multiple, and so gets the same fraction as a large one.
        multiple = min(32, math.ceil(max(noisy.shape[2:]) / 8))
        root_rate = math.sqrt(problem.gram.operator.sampling_rate)
        shape = compute_passband_shape(noisy.shape, bandwidth * root_rate, multiple)
        scaled_tau = variance_multiplier * previous.tau
        transform = oamp.build_input_transform(problem, scaled_tau, noisy, shape, 0)
        denoiser = network.denoiser if iteration else network.initial_denoiser
        passband, features = denoiser.denoise(
            transform.downsample(noisy[:, 0]), transform.compute_noise_spectrum
        )
        luma = transform.upsample(passband)
        denoised = oamp.split_output(
            problem,
            denoise_chroma(
                problem, self.chroma_denoiser, previous.tau, noisy, luma, bandwidth, iteration
            ),
        )
        divergence = oamp.compute_divergence(problem, previous, denoised.high)
        divergence = odds_multiplier * divergence / (1 + (odds_multiplier - 1) * divergence)
        message = oamp.apply_damped_update(
            problem, previous, denoised, divergence, step_size, denoised
        )
        uncorrected_tau = message.tau

        if iteration:
            updated = oamp.merge_input(problem, message.denoiser_input)
            transform = oamp.build_input_transform(problem, message.tau, updated, shape, 0)
            changes = [transform.downsample(updated[:, 0] - old) for old in (noisy[:, 0], luma)]
            del updated, luma, passband  # Memory is at its peak from here on.
            passband, features = network.correction_blocks[iteration - 1](
                *changes, transform.compute_noise_spectrum, features, state.recurrent_features
            )
            luma_change = transform.upsample(passband)
            mean, residual, denoised = _propagate_correction(
                problem, previous, message, denoised, luma_change, correction_step_size
            )
            del message, changes, passband, luma_change, transform
            message = oamp.reset_if_diverged(problem, mean, residual, denoised)
        residual_energy = compute_inner_product(denoised.residual, denoised.residual)
        diagnostics = Diagnostics(
            residual_energy, noisy, oamp.compute_input_variance(problem, previous)
        )
        return UnfoldedState(message, denoised, features, uncorrected_tau, divergence, diagnostics)

    def compute_error_features(
        self, problem: RowOrthogonalProblem, state: UnfoldedState, coefficients: Tensor
    ) -> ErrorFeatures:
        """Return the regression inputs for the estimate of `state`, given as DCT `coefficients`."""
        return compute_unfolded_error_features(
            problem, coefficients, state.uncorrected_tau, state.divergence, state.message.tau
        )

    def compute_estimate(self, problem: RowOrthogonalProblem, state: UnfoldedState) -> Estimate:
        coefficients = oamp.apply_final_projection(problem, state.denoised)
        if not self.calibration:
            return Estimate(idct(coefficients))
        features = self.compute_error_features(problem, state, coefficients)
        squared_error = predict_calibrated_error(problem, features, self.calibration)
        return Estimate(idct(coefficients), squared_error)
