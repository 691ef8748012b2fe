"""Predicting the squared error of message passing without the ground truth.

The state evolution gives the error exactly if the Onsager term has the denoiser's true
divergence. Where the solver's closed-form divergence is too low, the iteration overfits its
residual, and tau underestimates the error. A regression on a few features corrects for that.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dmpcs.numerics.linalg import compute_inner_product, compute_mean_square
from dmpcs.solvers.oamp import split_measurements
from dmpcs.solvers.problem import RowOrthogonalProblem

_SAMPLE_COUNT = 1 << 14  # The high frequencies are permuted, so the first ones are a random sample.
_LOW_SNR_GAIN = 0.3  # The Wiener gain below which a coefficient is mostly inferred.
_MIN_RESIDUAL_NOISE_FRACTION = 0.02
_MAX_REMOVED_NOISE_RATIO = 1.15
_MAX_TAU_RATIO = 3.0  # It keeps that feature near the range that it was fitted on.

MIN_CALIBRATED_MEASUREMENT_COUNT = 100
"""With fewer random measurements, the state evolution does not predict the error."""
_MAX_CALIBRATED_RATE = 0.55
_PROJECTION_POWER_RANGE = (0.1, 4.0)  # Over the power that the direct measurements predict.
_CORRECTION_RANGE = (0.22, 20.0)  # The regression's factors on photographs stay within it.


class ErrorFeatures(NamedTuple):
    """The inputs of the regression that benchmarks/calibrate.py fits."""

    low_frequency_error: Tensor
    gaussian_error: Tensor
    """The high frequencies' squared error if the image were Gaussian."""
    regressors: Tensor
    """(batch, feature), which predict log(high-frequency error / gaussian_error)."""

    def predict_error(self, calibration: Sequence[float]) -> Tensor:
        """Return the (batch, 1) sum of squared errors, for one `calibration` weight each."""
        terms = zip(self.regressors.split(1, 1), calibration, strict=True)
        log_factor = torch.stack([weight * regressor for regressor, weight in terms]).sum(0)
        return self.low_frequency_error + self.gaussian_error * log_factor.exp()


def predict_calibrated_error(
    problem: RowOrthogonalProblem, features: ErrorFeatures, calibration: Sequence[float]
) -> Tensor:
    """Return the (batch, 1) `features.predict_error`, or NaN where the regression does not apply.

    It assumes the natural image spectrum. The upper half of the direct measurements then predicts
    the projections' power, which a checkerboard or white noise exceeds by far.
    """
    squared_error = features.predict_error(calibration)
    operator, noise_variance = problem.gram.operator, problem.noise_variance
    rate = operator.measurement_count / math.prod(operator.input_shape)
    if operator.projection_count < MIN_CALIBRATED_MEASUREMENT_COUNT or rate > _MAX_CALIBRATED_RATE:
        return torch.full_like(squared_error, math.nan)
    low, projections = split_measurements(problem)
    measured, expected = (
        sum(part[:, part.shape[1] // 2 :].sum(1, keepdim=True) for part in by_channel)
        for by_channel in (
            (low**2 - noise_variance).split(operator.low_frequency_counts, 1),
            problem.gram.low_variance.split(operator.low_frequency_counts, 1),
        )
    )
    signal_power = measured / expected * problem.gram.high_variance.mean(1, keepdim=True)
    ratio = compute_mean_square(projections) / (signal_power.clamp(min=0) + noise_variance)
    correction = (squared_error - features.low_frequency_error) / features.gaussian_error
    is_natural = ratio == ratio.clamp(*_PROJECTION_POWER_RANGE)
    is_in_range = correction == correction.clamp(*_CORRECTION_RANGE)
    return squared_error.where(is_natural & is_in_range, math.nan)


def _compute_wiener_gains(variance: Tensor, mean_gain: Tensor) -> Tensor:
    """Return variance / (variance + noise), for the white noise that gives `mean_gain`."""
    log_noise = torch.zeros_like(mean_gain)
    for bisection in range(1, 13):
        gains = variance / (variance + log_noise.exp2())
        log_noise += (gains.mean(1, keepdim=True) - mean_gain).sign() * 30 / 2**bisection
    return gains


def _estimate_low_frequency_error(problem: RowOrthogonalProblem, low: Tensor) -> Tensor:
    """Return an MMSE denoiser's error: the noise energy minus the energy that it removed."""
    removed = low - split_measurements(problem)[0]
    noise_energy = problem.noise_variance * low.shape[1]
    remaining = noise_energy - compute_inner_product(removed, removed)
    return remaining.maximum(_MIN_RESIDUAL_NOISE_FRACTION * noise_energy)


def estimate_single_pass_error(problem: RowOrthogonalProblem, coefficients: Tensor) -> Tensor:
    """Return the (batch, 1) squared error of DCT `coefficients` that no iteration produced.

    It is NaN unless every coefficient was measured and the denoiser removed only the noise.
    """
    operator = problem.gram.operator
    low = operator.split_coefficients(coefficients)[0]
    error = _estimate_low_frequency_error(problem, low)
    removed_power = compute_mean_square(low - split_measurements(problem)[0]).nan_to_num(0)
    variance = problem.noise_variance
    is_valid = (removed_power <= _MAX_REMOVED_NOISE_RATIO * variance) | (variance == 0)
    return error.where(is_valid & (len(operator.weights) == 0), math.nan)


def compute_error_features(
    problem: RowOrthogonalProblem,
    coefficients: Tensor,
    tau: Tensor,
    assumed_divergence: Tensor,
    measured_divergence: Tensor,
) -> ErrorFeatures:
    """Return the features of the estimate with (batch, channel, height, width) `coefficients`.

    The regressors are a constant, the overfitting of the residual, the divergence relative to its
    fixed point, the energy recovered at low SNR, and the random projections per pixel.
    """
    operator, noise_variance = problem.gram.operator, problem.noise_variance
    ratio, (low, high) = operator.undersampling_ratio, operator.split_coefficients(coefficients)
    mismatch = (measured_divergence - assumed_divergence) / (1 - assumed_divergence)
    overfitting = (1 + mismatch * (1 / ratio - 1)).clamp(min=0.2) ** 2
    held_out_power = overfitting * (tau - noise_variance) / (1 / ratio - 1)
    signal_fraction = (1 - noise_variance / held_out_power).nan_to_num(0).clamp(0, 1)
    # The divergence at a fixed point is d without noise, and lower with noise.
    fixed_point = (signal_fraction * ratio).maximum((1 - signal_fraction) * measured_divergence)
    fixed_point = fixed_point.clamp(min=0.01 * ratio)
    gains = _compute_wiener_gains(problem.gram.high_variance[:, :_SAMPLE_COUNT], fixed_point)
    noise_gain = (gains / operator.weights[:_SAMPLE_COUNT] ** 2).mean(1, keepdim=True)

    low_snr_power = (high[:, :_SAMPLE_COUNT].square() * (gains < _LOW_SNR_GAIN)).mean(
        1, keepdim=True
    )
    regressors = [
        ratio**0.5 * overfitting.log(),
        (assumed_divergence.clamp(min=0.05 * ratio) / fixed_point).log(),
        (low_snr_power / (tau * fixed_point)).clamp(1e-2, 1e2).log(),
        torch.full_like(tau, ratio * operator.input_shape[0]).log(),
    ]
    return ErrorFeatures(
        _estimate_low_frequency_error(problem, low),
        tau * noise_gain * high.shape[1],
        pad(signal_fraction * torch.cat(regressors, 1), (1, 0), value=1),
    )


def compute_unfolded_error_features(
    problem: RowOrthogonalProblem,
    coefficients: Tensor,
    tau: Tensor,
    divergence: Tensor,
    corrected_tau: Tensor,
) -> ErrorFeatures:
    """Return the features for DMP-DUN, whose last block turned `tau` into `corrected_tau`.

    The network fits noisy measurements so closely that its residual cannot separate noise from
    error. So the features assume no noise, and each has a noiseless and a noisy weight.
    """
    operator = problem.gram.operator
    noiseless = replace(problem, noise_variance=torch.zeros_like(problem.noise_variance))
    _, error, regressors = compute_error_features(
        noiseless, coefficients, tau, divergence, divergence
    )
    regressors[:, 1:2] = (tau / corrected_tau).clamp(1 / _MAX_TAU_RATIO, _MAX_TAU_RATIO).log()
    noise_fraction = (problem.noise_variance / (operator.undersampling_ratio * tau)).clamp(max=1)
    return ErrorFeatures(
        _estimate_low_frequency_error(problem, operator.split_coefficients(coefficients)[0]),
        error,
        torch.cat([(1 - noise_fraction) * regressors, noise_fraction * regressors], 1),
    )
