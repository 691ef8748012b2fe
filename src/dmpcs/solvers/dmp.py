"""Diffusion Message Passing (Liao et al., CVPR 2025, Theorem 1) on the `spectral` operator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dmpcs.models.base import SpectralDenoiser
from dmpcs.numerics.linalg import compute_inner_product
from dmpcs.numerics.transforms import idct
from dmpcs.solvers import oamp
from dmpcs.solvers.adaptation import fine_tune_denoiser
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.chroma import denoise_chroma
from dmpcs.solvers.divergence import estimate_divergence, get_probe_direction
from dmpcs.solvers.error_estimation import (
    ErrorFeatures,
    compute_error_features,
    predict_calibrated_error,
)
from dmpcs.solvers.multiscale import compute_passband_shape
from dmpcs.solvers.problem import RowOrthogonalProblem

# Chosen on validation images. Bandwidths are relative to the square root of the sampling rate.
_STEP_SIZE = 0.92
_INITIAL_BANDWIDTH, _BANDWIDTH_INCREMENT, _FINAL_BANDWIDTH = 0.8, 0.4, 5.0
_GUIDED_INITIAL_BANDWIDTH = 2.0  # A guide supplies detail from the first iteration.
_MIN_TOTAL_BANDWIDTH_INCREMENT = 3.2
_BURN_IN_COUNT = 6  # These iterations, or half of a long run, are left out of the average.
_PERTURBATION = 0.1  # In standard deviations of the input noise, so it adds 1% to the variance.


class _ProbeRecord(NamedTuple):
    """An iteration whose input was perturbed along the probe direction."""

    perturbation_size: Tensor
    denoised: Tensor
    assumed_divergence: Tensor


class DmpState(NamedTuple):
    message: oamp.OampState
    running_average: oamp.DenoisedSignal
    divergence: Tensor
    probe_records: tuple[_ProbeRecord, ...]
    denoiser: Any
    """The solver's denoiser, or its fine-tuned copy."""
    generator: torch.Generator | None
    diagnostics: Diagnostics


@dataclass(frozen=True)
class DmpSolver:
    """The estimate is a running average of the later denoiser outputs, projected onto the data.

    The last two inputs are perturbed in opposite directions, which measures the denoiser's true
    divergence for the error estimate at no extra evaluation.
    """

    denoiser: SpectralDenoiser
    """For the first channel. It receives the problem's guide, if there is one."""
    iteration_count: int
    calibration: Sequence[float] | None = None
    chroma_denoiser: SpectralDenoiser | None = None
    """For jointly sampled chroma channels."""
    fine_tuning_iteration: int | None = None
    """The iteration on whose output the denoiser is fine-tuned; it needs a batch of one."""

    def _compute_bandwidth(self, iteration: int, is_guided: bool) -> float:
        """Early iterations and low rates need only the lowest frequencies."""
        if iteration == self.iteration_count - 1:
            return _FINAL_BANDWIDTH
        increment = max(_BANDWIDTH_INCREMENT, _MIN_TOTAL_BANDWIDTH_INCREMENT / self.iteration_count)
        initial = _GUIDED_INITIAL_BANDWIDTH if is_guided else _INITIAL_BANDWIDTH
        return min(initial + increment * iteration, _FINAL_BANDWIDTH)

    def _update_average(
        self, average: oamp.DenoisedSignal, candidate: oamp.DenoisedSignal, iteration: int
    ) -> oamp.DenoisedSignal:
        """Give `candidate` its weight in a mean, or less if that would raise the residual."""
        change = average.residual - candidate.residual
        slope = compute_inner_product(average.residual, change)
        break_even = (2 * slope / compute_inner_product(change, change)).nan_to_num(0)
        burn_in_count = max(_BURN_IN_COUNT, self.iteration_count // 2)
        weight = break_even.clamp(0, 1 / max(1, iteration - burn_in_count + 1))
        return oamp.DenoisedSignal(
            *(a.lerp(b, weight) for a, b in zip(average, candidate, strict=True))
        )

    def initialize_state(
        self, problem: RowOrthogonalProblem, generator: torch.Generator | None
    ) -> DmpState:
        message, (low, _) = oamp.initialize_oamp(problem), oamp.split_measurements(problem)
        average = oamp.DenoisedSignal(low, message.extrinsic_mean, message.residual)
        zero = torch.zeros_like(message.tau)
        return DmpState(message, average, zero, (), self.denoiser, generator, Diagnostics(zero))

    def update_state(
        self, problem: RowOrthogonalProblem, state: DmpState, iteration: int
    ) -> DmpState:
        operator, message, denoiser = problem.gram.operator, state.message, state.denoiser
        probe_sign = (
            {2: 1, 1: -1}.get(self.iteration_count - iteration)
            if self.iteration_count > 1
            else None
        )
        high = message.denoiser_input
        if probe_sign:
            perturbation_size = probe_sign * _PERTURBATION * message.tau.sqrt()
            high = high + perturbation_size * get_probe_direction(operator, 1)
        noisy = oamp.merge_input(problem, high)
        del high  # Memory is at its peak in the denoiser.

        bandwidth = self._compute_bandwidth(iteration, problem.guide is not None)
        shape = compute_passband_shape(noisy.shape, bandwidth * math.sqrt(operator.sampling_rate))
        transform = oamp.build_input_transform(problem, message.tau, noisy, shape, iteration)
        luma = transform.denoise(denoiser, noisy[:, 0], problem.guide)
        if iteration == self.fine_tuning_iteration:
            target, spectrum = transform.downsample(luma)[0], transform.compute_noise_spectrum
            denoiser = fine_tune_denoiser(denoiser, target, spectrum, state.generator)
        denoised = oamp.split_output(
            problem,
            denoise_chroma(
                problem, self.chroma_denoiser, message.tau, noisy, luma, bandwidth, iteration
            ),
        )

        average = self._update_average(state.running_average, denoised, iteration)
        divergence = oamp.compute_divergence(problem, message, denoised.high)
        records = state.probe_records
        if probe_sign:
            records += (_ProbeRecord(perturbation_size, denoised.high, divergence),)
        diagnostics = Diagnostics(
            compute_inner_product(average.residual, average.residual),
            noisy,
            oamp.compute_input_variance(problem, message),
        )
        step_size = _STEP_SIZE if iteration else 1.0
        message = oamp.apply_damped_update(
            problem, message, denoised, divergence, step_size, average
        )
        return DmpState(
            message, average, divergence, records, denoiser, state.generator, diagnostics
        )

    def compute_error_features(
        self, problem: RowOrthogonalProblem, state: DmpState, coefficients: Tensor
    ) -> ErrorFeatures:
        """Return the regression inputs for the estimate of `state`, given as DCT `coefficients`."""
        assumed = measured = state.divergence
        if len(state.probe_records) == 2:
            first, second = state.probe_records
            size = second.perturbation_size - first.perturbation_size
            input_change = size * get_probe_direction(problem.gram.operator, 1)
            measured = estimate_divergence(second.denoised - first.denoised, input_change).clamp(
                0, 1
            )
            assumed = (first.assumed_divergence + second.assumed_divergence) / 2
        return compute_error_features(problem, coefficients, state.message.tau, assumed, measured)

    def compute_estimate(self, problem: RowOrthogonalProblem, state: DmpState) -> Estimate:
        coefficients = oamp.apply_final_projection(problem, state.running_average)
        if not self.calibration:
            return Estimate(idct(coefficients))
        features = self.compute_error_features(problem, state, coefficients)
        squared_error = predict_calibrated_error(problem, features, self.calibration)
        return Estimate(idct(coefficients), squared_error)
