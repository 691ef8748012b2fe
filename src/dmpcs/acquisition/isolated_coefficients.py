"""The model of measurements that are white noise except for a few large coefficients.

A flat field, a ramp, or a target aligned with the patterns gives such measurements. Their spectrum
is nothing like a natural image's, so only the image of the large coefficients is evidence.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.likelihood import (
    OUTLIER_PENALTY,
    compute_total_variation,
    fit_student_distribution,
)

_MIN_SCORE = 5.0  # In standard deviations of the noise.
_MAD_TO_STD, _ROUNDING_ERROR = 1.48, 1e-6
_BASELINE_SIZE, _ROUND_COUNT = 7, 3
_COEFFICIENT_COST = 3.0  # In nats.
_WHITE_NOISE_ROUGHNESS = 4.0  # The squared gradient of white noise of unit variance.
_NEGATIVITY_EXPONENT, _MAX_NEGATIVITY = 2.0, 4.0


class SplitMeasurements(NamedTuple):
    """Measurements less their slow trend, as three parts."""

    coefficients: Tensor
    """(measurement,): the values far above the noise, and 0 elsewhere."""
    noise: Tensor
    """The other finite values, with a floor of the rounding error on their magnitude."""
    noise_score: float
    """The mean log-likelihood of a value of `noise`, in nats."""
    mean_value: float
    """The value of the pattern that measures the image's mean, or NaN if there is none."""


def _compute_median(values: np.ndarray) -> float:
    """Return the upper median, several times faster than `np.median`."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def split_measurements(y: Tensor, covariance: MeasurementCovariance) -> SplitMeasurements:
    """Split (measurement,) `y`, which is NaN where missing, without regard to the pattern order."""
    values, basis = y.numpy(), covariance.build_basis(_BASELINE_SIZE).numpy()
    is_usable, mean_index = np.isfinite(values), covariance.mean_index
    if mean_index is not None:
        is_usable[mean_index] = False
    floor = _ROUNDING_ERROR * np.fmax.reduce(abs(values)) + 1e-100
    residual = values - _compute_median(values[is_usable])
    for _ in range(_ROUND_COUNT):
        noise_std = _MAD_TO_STD * _compute_median(abs(residual[is_usable])) + floor
        is_noise = is_usable & (abs(residual) < _MIN_SCORE * noise_std)
        splines = basis * is_noise
        moments = splines @ np.where(is_noise, residual, 0)
        residual -= np.linalg.lstsq(splines @ splines.T, moments)[0] @ basis
    noise = torch.from_numpy(np.hypot(residual[is_noise], floor))
    return SplitMeasurements(
        torch.from_numpy(np.where(is_usable & ~is_noise, residual, 0)),
        noise,
        float(fit_student_distribution(noise**2)[0]) / len(noise),
        math.nan if mean_index is None else float(residual[mean_index]),
    )


def _score_image(coefficients: Tensor, mean: float, covariance: MeasurementCovariance) -> float:
    """Return the log-likelihood that `coefficients` and `mean` give a smooth, positive image."""
    if not (count := int(coefficients.count_nonzero())):
        return 0.0
    norm = float(coefficients.norm())
    coefficients = coefficients / norm
    image = covariance.estimate_images(coefficients[None], 1e-9 * covariance.typical_variance)
    detail_energy = float(coefficients.square() @ covariance.detail_variances.sign()) + 1e-30
    gradient_energy = float(compute_total_variation(image, exponent=2))
    roughness = (gradient_energy / _WHITE_NOISE_ROUGHNESS + detail_energy) / (
        float(image.norm()) ** 2 + detail_energy
    )
    # The square root is 1 for one coefficient whose pattern has one straight edge.
    amplitude = norm * math.sqrt(roughness * max(covariance.image_shape) / count)
    depth = max(-norm * float(image.min()), 1e-100)
    negativity = max(1, depth / max(mean, depth / _MAX_NEGATIVITY))
    return -count * (math.log(amplitude * negativity**_NEGATIVITY_EXPONENT) + _COEFFICIENT_COST)


def score_coefficients(parts: SplitMeasurements, covariance: MeasurementCovariance) -> float:
    """Return the log-likelihood of the large coefficients, in nats, for a diagonal `covariance`.

    The least expected one may be an outlier.
    """
    coefficients = parts.coefficients
    mean = 0.0  # So a hypothesis gains nothing from leaving the mean unmeasured.
    if math.isfinite(parts.mean_value):
        mean = parts.mean_value / float(covariance.flat_response[covariance.mean_index])
    score = _score_image(coefficients, mean, covariance)
    if coefficients.count_nonzero() <= 1:
        return score
    suspect = (coefficients.square() / covariance.variances).nan_to_num().argmax()
    outlier_cost = math.log(abs(coefficients[suspect])) + OUTLIER_PENALTY
    others = coefficients.index_fill(0, suspect, 0)
    return max(score, _score_image(others, mean, covariance) - outlier_cost)
