"""How well measurements fit their patterns, under the best of the models of a scene."""

import math
from typing import NamedTuple

from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.isolated_coefficients import (
    SplitMeasurements,
    score_coefficients,
    split_measurements,
)
from dmpcs.acquisition.likelihood import score_natural_image

_SPARSITY_BIAS = 0.08
_SIGNED_IMAGE_PENALTY = 25.0  # In nats.
_SIMPLE_MODEL_ADVANTAGE = 10.0  # In nats: the most that a natural image gains by fitting noise.


class Evidence(NamedTuple):
    """Log-likelihoods in nats, for comparing hypotheses about the same values."""

    score: float
    tolerance: float
    """The bias that `score` can have between pattern orders. It comes from the sparsity gain."""
    coefficient_count: int = 0
    """The number of coefficients on white noise, if that is the better model."""


def _score_mean(parts: SplitMeasurements) -> float:
    """Return 0, or a penalty if a coefficient exceeds the mean's, as in no nonnegative image."""
    if parts.mean_value < 0.5 * max(parts.coefficients.abs().max(), parts.noise.max()):
        # The value is then one more large coefficient.
        magnitude = abs(parts.mean_value) / float(parts.noise.mean())
        return -_SIGNED_IMAGE_PENALTY - math.log1p(magnitude)
    return 0.0


def evaluate_measurements(
    y: Tensor, covariance: MeasurementCovariance, parts: SplitMeasurements | None = None
) -> Evidence:
    """Return the evidence of (measurement,) `y`, which is NaN where a value is missing.

    The scene is a natural image, or a few coefficients on white noise, whichever fits better.
    `parts` is `split_measurements` of `y`, if the caller has it.
    """
    spectrum_score, sparsity_gain = score_natural_image(y, covariance)
    evidence = Evidence(spectrum_score + sparsity_gain, _SPARSITY_BIAS * max(0, sparsity_gain))
    parts = parts or split_measurements(y, covariance)
    count = int(parts.coefficients.count_nonzero())
    if covariance.is_diagonal:
        # Missing values count as typical noise, as they do for a natural image.
        score = parts.noise_score * (len(y) - count) + score_coefficients(parts, covariance)
        evidence = max(evidence, Evidence(score + _SIMPLE_MODEL_ADVANTAGE, 0.0, count))
    return evidence._replace(score=evidence.score + _score_mean(parts))
