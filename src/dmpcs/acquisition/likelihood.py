"""A fast score of how well measurements fit a natural image under their patterns.

It adds two log-likelihoods, in nats. One tests the spectrum of the measurements against that of
natural images. The other tests whether the linear estimate has sparser gradients than the same
spectrum with random signs, which separates orders of similar frequencies.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.precision import Precision

_NOISE_LEVELS = (1e-3, 0.1, 1.0, 4.0, 30.0, 1e4)  # Relative to the typical variance.
_INITIAL_NOISE_LEVEL = 0.3
_ROUNDING_ERROR = 1e-6  # Of float32 operators, relative to the largest measurement.
_BASELINE_SIZE = 4
_GROSS_OUTLIER_SCORE = 12.0
_OUTLIER_ROUND_COUNT = 3
_DEGREES_OF_FREEDOM, _STUDENT_ITERATION_COUNT = 5, 4
OUTLIER_PENALTY = 10.0  # In nats.
_SPARSITY_NOISE = 1.2  # The gain that white noise reaches, per square root of its count.


class GaussianFit(NamedTuple):
    """Measurements under the Gaussian model."""

    residual: Tensor
    """The rotated measurements, less their fit by the nuisance directions."""
    stds: Tensor
    """The expected size of each value of `residual`."""
    log_likelihood: float
    noise_variance: float
    """The most likely noise level, on the scale of the covariance."""


def compute_total_variation(images: Tensor, exponent: int = 1) -> Tensor:
    """Return the (batch,) sums of |differences between neighboring pixels| ** `exponent`."""
    vertical, horizontal = (images.diff(dim=axis).abs() ** exponent for axis in (-2, -1))
    return vertical.sum((1, 2, 3)) + horizontal.sum((1, 2, 3))


def fit_student_distribution(squares: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maximum log-likelihood and the squared scale for each row of squared values."""
    squared_scales = 0.5 * squares.sqrt().mean(-1, keepdim=True) ** 2
    for _ in range(_STUDENT_ITERATION_COUNT):
        ratios = squares / (_DEGREES_OF_FREEDOM * squared_scales + squares)
        squared_scales *= ((_DEGREES_OF_FREEDOM + 1) * ratios.mean(-1, keepdim=True)) ** 1.5
    log_densities = compute_student_log_density(squares / squared_scales) - squared_scales.log() / 2
    return log_densities.sum(-1), squared_scales[..., 0]


def compute_student_log_density(squares: Tensor) -> Tensor:
    """Return the log-density of standardized values, with a floor for outliers of any size."""
    logarithms = (squares / _DEGREES_OF_FREEDOM).log1p()
    return -torch.minimum(
        (_DEGREES_OF_FREEDOM + 1) / 2 * logarithms, OUTLIER_PENALTY + logarithms / 2
    )


def fit_gaussian_model(y: Tensor, precision: Precision) -> GaussianFit:
    """Fit the contrast and the noise level to the finite (measurement,) `y`.

    The rotated values follow Student's distribution, because edges give them heavy tails.
    """
    covariance, residual = precision.covariance, precision.compute_rotated_residual(y)
    squares = residual**2 + (_ROUNDING_ERROR * y.abs().mean() + 1e-100) ** 2
    noise_variances = covariance.typical_variance * y.new_tensor(_NOISE_LEVELS)
    variances = covariance.variances + noise_variances[:, None]
    # Missing values count as typical ones, so that their number does not affect the score.
    is_observed, observed_count = precision.weights > 0, len(y) - int(precision.is_missing.sum())
    standardized = (squares / variances)[:, is_observed] * (int(is_observed.sum()) / observed_count)
    log_likelihoods, squared_scales = fit_student_distribution(standardized)
    log_likelihoods = log_likelihoods * len(y) / standardized.shape[1] - variances.log().sum(1) / 2
    best = log_likelihoods.argmax()
    stds = (squared_scales[best] * variances[best]).sqrt()
    return GaussianFit(residual, stds, float(log_likelihoods[best]), float(noise_variances[best]))


def compute_noise_log_likelihood(values: Tensor) -> float:
    """Return the log-likelihood that `values` are independent noise on a slowly varying level.

    It has the units of `score_natural_image`, and also tolerates NaN and a few outliers.
    """
    squares = values.diff().square() / 2
    floor = (_ROUNDING_ERROR * values.nan_to_num().abs().mean() + 1e-100) ** 2
    squares = squares[~squares.isnan()] + floor
    return float(fit_student_distribution(squares)[0]) * len(values) / max(1, len(squares))


def _compute_sparsity_gain(residual: Tensor, precision: Precision) -> float:
    """Return the log-likelihood ratio of the linear estimate over one with random signs."""
    covariance, residual = precision.covariance, residual / (residual.std() + 1e-100)
    pair = torch.stack([residual, residual * covariance.random_signs])
    images = covariance.estimate_images(pair, precision.noise_variance)
    variations = compute_total_variation(images) + 1e-30
    if not covariance.has_exact_estimate:  # Its norm is biased: compare shapes.
        variations /= compute_total_variation(images, exponent=2).sqrt() + 1e-30
    # A few dominant coefficients are little evidence, however many others there are.
    # The gradients of a Walsh pattern grow only as the square root of its whitening weight.
    weights = precision.weights.sqrt() if covariance.is_walsh else precision.weights
    whitened = (residual * weights).abs() + 1e-30
    effective_count = float(
        math.sqrt(1.5 * math.pi) * whitened.sum() / whitened.pow(4).sum().sqrt() * whitened.norm()
    )
    gain = effective_count * math.log(variations[1] / variations[0])
    threshold = _SPARSITY_NOISE * math.sqrt(effective_count) * covariance.is_walsh
    return max(0.25 * gain, gain - 0.75 * threshold)


def select_largest_scores(scores: Tensor, threshold: float) -> Tensor:
    """Return a mask of the `scores` above `threshold` and above half of the largest.

    Smaller ones may be caused by the largest, so a caller removes those and looks again.
    """
    return scores > max(threshold, float(scores.max()) / 2)


def remove_gross_outliers(y: Tensor, precision: Precision) -> Precision:
    """Return `precision` with the measurements that are far from their prediction as missing."""
    max_count = min(4 + len(y) // 100, len(y) // 16)
    remaining_count = max_count
    for _ in range(_OUTLIER_ROUND_COUNT):
        scores = (precision.apply(y) * precision.prediction_stds).abs()
        largest = scores.topk(max_count).values
        typical = ((scores.square().sum() - largest.square().sum()) / len(y)).clamp(min=0).sqrt()
        is_outlier = select_largest_scores(scores, _GROSS_OUTLIER_SCORE * float(typical))
        if not 0 < int(is_outlier.sum()) <= remaining_count:
            break
        remaining_count -= int(is_outlier.sum())
        precision = precision.replace(is_missing=precision.is_missing | is_outlier)
    return precision


def build_initial_precision(y: Tensor, covariance: MeasurementCovariance) -> Precision:
    """Return a precision that ignores the NaN values of `y`, an offset and a slow drift."""
    basis = covariance.build_basis(_BASELINE_SIZE)
    noise_variance = _INITIAL_NOISE_LEVEL * covariance.typical_variance
    return Precision(covariance, noise_variance, basis, y.isnan())


def build_robust_precision(y: Tensor, covariance: MeasurementCovariance) -> Precision:
    """Like `build_initial_precision`, and also ignore gross outliers."""
    return remove_gross_outliers(y.nan_to_num(), build_initial_precision(y, covariance))


def score_natural_image(y: Tensor, covariance: MeasurementCovariance) -> tuple[float, float]:
    """Return the log-likelihoods of the spectrum and of the sparse gradients.

    `y` is (measurement,), and NaN where a value is missing. The mean, contrast, noise level,
    offset, drift and gross outliers are fitted.
    """
    precision, y = build_initial_precision(y, covariance), y.nan_to_num()
    robust_precision = remove_gross_outliers(y, precision)
    fit = fit_gaussian_model(y, robust_precision)
    score = fit.log_likelihood
    sparsity_gain = _compute_sparsity_gain(fit.residual, robust_precision)
    if robust_precision is precision:
        return score, sparsity_gain
    # The outliers have a likelihood too, and may be a part of the image.
    is_outlier = robust_precision.is_missing & ~precision.is_missing
    errors = (precision.apply(y) * precision.prediction_stds**2)[is_outlier]
    variances = covariance.unrotate_diagonal(fit.stds**-2)[is_outlier].reciprocal()
    score += float(compute_student_log_density(errors**2 / variances).sum())
    if covariance.is_diagonal:  # If they are, low frequencies are more likely.
        score += float((covariance.variances[is_outlier] / covariance.typical_variance).log().sum())
    residual = precision.compute_rotated_residual(y)
    return score, max(sparsity_gain, _compute_sparsity_gain(residual, precision))
