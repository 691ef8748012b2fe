"""Finding measurements that the image and all other measurements contradict."""

import torch
from torch import Tensor

from dmpcs.acquisition.sparse_fit import SparseFit, SparseSolver
from dmpcs.acquisition.structure import has_image_structure, is_white_noise

_MIN_CANDIDATE_SCORE, _MIN_GROSS_SCORE = 6.0, 15.0  # Relative to the mean absolute score.
_MIN_GAIN = 18.0  # In nats per outlier.
_MIN_CANDIDATE_GAP, _MIN_GAP = 1.15, 1.7  # Sharp edges also give large scores, but as a continuum.
_MIN_LOW_FREQUENCY_GAP = 5.0  # A smooth scene can be almost a single low-frequency pattern.
_MIN_STRIPE_GAP = 3.5  # Bars and buildings concentrate their energy in striped patterns.
_INSPECTED_PATTERN_COUNT = 8
_MAX_NEGATIVE_FRACTION = 0.1
_MAX_UNDERSHOOT = 0.2  # Of the peak. A black and white target rings to about 0.15.
_MAX_FRACTION = 0.05
_ROUND_COUNT = 6
_MIN_GRATING_FRACTION = 0.6
_MAX_LEAKAGE_SHARE = 0.5  # Of one coefficient, in a grating that leaks into several.
_SPARSE_ERROR_RATIO = 0.7  # The error of a sparse prediction over that of a Gaussian one.


def _compute_scores(y: Tensor, fit: SparseFit) -> tuple[Tensor, Tensor]:
    """Return absolute leave-one-out scores under the sparse and under the Gaussian model."""
    stds = fit.precision.prediction_stds
    return (fit.dual * stds).abs(), (fit.precision.apply(y) * stds).abs()


def _propose_candidates(scores: Tensor, min_score: float, min_gap: float) -> Tensor:
    """Return the indices of the `scores` above the largest gap, if both are significant."""
    values, indices = scores.topk(int(_MAX_FRACTION * len(scores)) + 2)
    count = int((values[:-1] > min_score * scores.mean()).sum())
    if not count:
        return indices[:0]
    # Among gaps of similar size, the last one removes more outliers in one round.
    gaps = (values[:count] / values[1 : count + 1]).log() * torch.arange(1, count + 1).sqrt()
    count = int(gaps.argmax()) + 1
    return indices[: count if values[count - 1] > min_gap * values[count] else 0]


def _omit_indices(y: Tensor, solver: SparseSolver, fit: SparseFit, indices: Tensor) -> SparseFit:
    is_missing = fit.precision.is_missing.index_fill(0, indices, True)
    return solver.fit(y, fit.precision.replace(is_missing=is_missing))


def _omit_candidates(
    y: Tensor, solver: SparseSolver, fit: SparseFit
) -> tuple[SparseFit, Tensor] | None:
    """Return a significantly better fit without some measurements, and their indices."""
    sparse_scores, gaussian_scores = _compute_scores(y, fit)
    # The sparse scores are bounded, so a gross error stands out more under the Gaussian model.
    # So does a test target's own coefficient, and then only the sparse scores show an error.
    gross = _propose_candidates(gaussian_scores, _MIN_GROSS_SCORE, 1)
    subtle = _propose_candidates(sparse_scores, _MIN_CANDIDATE_SCORE, _MIN_CANDIDATE_GAP)
    for indices in filter(len, [gross] if gross.equal(subtle) else [gross, subtle]):
        trial = _omit_indices(y, solver, fit, indices)
        if trial.compute_gain_over(fit) >= _MIN_GAIN * len(indices):
            return trial, indices
    return None


def _is_low_frequency(fit: SparseFit) -> Tensor:
    """Return a (measurement,) mask of the patterns that a smooth scene can consist of."""
    stds = fit.precision.prediction_stds
    return stds > max(0.4 * stds.max(), 4 * stds.median())


def _is_isolated(y: Tensor, before: SparseFit, after: SparseFit, indices: Tensor) -> bool:
    """Whether the measurements at `indices` stand out from all that remain in `after`."""
    if _is_negative(y, before) and not _is_negative(y, after):
        return True
    stds = before.precision.prediction_stds
    sparse_scores, gaussian_scores = _compute_scores(y, after)
    errors = (before.precision.apply(y - after.prediction) * stds)[indices].abs()
    gaussian_gap = errors.min() / gaussian_scores.max()
    is_low_frequency = _is_low_frequency(before)[indices].all()
    if is_low_frequency or before.precision.covariance.is_in_partial_block[indices].any():
        return bool(gaussian_gap > _MIN_LOW_FREQUENCY_GAP)
    sparse_gap = _compute_scores(y, before)[0][indices].min() / sparse_scores.max()
    patterns = before.precision.covariance.full_operator.compute_patterns(
        indices[:_INSPECTED_PATTERN_COUNT] % before.precision.covariance.spec.pattern_count
    )
    spreads = torch.stack([patterns.diff(dim=axis).abs().sum((1, 2)) for axis in (1, 2)])
    are_stripes = (spreads.amin(0) < 1e-3 * spreads.amax(0)).all() and min(patterns.shape[1:]) > 1
    return bool(max(sparse_gap, gaussian_gap) > (_MIN_STRIPE_GAP if are_stripes else _MIN_GAP))


def _is_negative(y: Tensor, fit: SparseFit) -> bool:
    """Whether a part of the image of `fit` is clearly negative, which no scene can be."""
    image = fit.image + fit.precision.fit_coefficients(y - fit.prediction)[0]
    return bool((image < -_MAX_UNDERSHOOT * image.max()).double().mean() > _MAX_NEGATIVE_FRACTION)


def _is_test_target(y: Tensor, before: SparseFit, after: SparseFit) -> bool:
    """Whether `after` removed the entire scene: a grating, or a few patterns on a flat field."""
    power = torch.fft.fft2(before.image - after.image).abs().square().flatten()
    is_grating = power.topk(4).values.sum() > _MIN_GRATING_FRACTION * power.sum()
    is_outlier = after.precision.is_missing & ~before.precision.is_missing
    errors = before.precision.apply(y - after.prediction) * before.precision.prediction_stds**2
    energies = errors[is_outlier].square()
    if is_grating and energies.max() < _MAX_LEAKAGE_SHARE * energies.sum():
        return True  # Independent errors of similar size do not add up to one frequency.
    baseline = after.precision.fit_coefficients(y - after.prediction)[1:] @ after.precision.basis
    remainder = (y - baseline).masked_fill(after.precision.is_missing, torch.nan)
    covariance = after.precision.covariance
    if covariance.mean_index is None or not is_white_noise(remainder, covariance, needs_mean=False):
        return False
    outlier_count = is_outlier.sum()
    if outlier_count > 1 and _is_low_frequency(before)[is_outlier].any():
        return True  # A ramp, whose smallest coefficients may remain as structure.
    is_target = outlier_count > 1 or (is_grating and not _is_negative(y, before))
    return bool(is_target) and not has_image_structure(remainder, covariance)


def _find_small_errors(
    y: Tensor, before: SparseFit, after: SparseFit, is_outlier: Tensor
) -> Tensor:
    """Return, for each outlier, whether the image explains it beside the other outliers."""
    residuals = y - after.prediction
    coefficients = after.precision.fit_coefficients(residuals)
    flat = coefficients[0] * after.precision.covariance.flat_response
    residuals = residuals - flat - coefficients[1:] @ after.precision.basis
    errors = (residuals / before.precision.prediction_stds)[is_outlier].abs()
    is_small = errors < min(float(errors.median()) / 4, 4 * float(after.precision.whiten(y).std()))
    is_smooth = _is_low_frequency(before)[is_outlier]
    max_smooth_error = _MIN_LOW_FREQUENCY_GAP * _compute_scores(y, after)[1].max()
    return is_small | (is_smooth & ~is_smooth.all() & (errors < max_smooth_error))


def _remove_single_outlier(y: Tensor, solver: SparseSolver, fit: SparseFit) -> SparseFit:
    """Like `remove_outliers`, for an error that is smaller than the scene's own coefficients."""
    sparse_scores, gaussian_scores = _compute_scores(y, fit)
    index = (gaussian_scores if _is_negative(y, fit) else sparse_scores).argmax()[None]
    trial = _omit_indices(y, solver, fit, index)
    is_error = trial.compute_gain_over(fit) > _MIN_GAIN and _is_isolated(y, fit, trial, index)
    return trial if is_error and not _is_test_target(y, fit, trial) else fit


def remove_outliers(y: Tensor, solver: SparseSolver, fit: SparseFit) -> SparseFit:
    """Return `fit` of the finite (measurement,) `y`, with confirmed outliers marked as missing.

    An outlier is confirmed if the image is much simpler without it, and nothing else is like it.
    """
    confirmed = current = fit
    for _ in range(_ROUND_COUNT):
        if not (proposal := _omit_candidates(y, solver, current)):
            break
        trial, indices = proposal
        if _is_isolated(y, current, trial, indices):
            confirmed = trial
        current = trial
    if current is fit:
        return fit
    if confirmed is fit or _is_test_target(y, fit, confirmed):
        return _remove_single_outlier(y, solver, fit)
    # Rounds remove groups, which can include a valid value beside much larger errors.
    is_outlier = confirmed.precision.is_missing & ~fit.precision.is_missing
    indices, is_valid = (
        is_outlier.nonzero()[:, 0],
        _find_small_errors(y, fit, confirmed, is_outlier),
    )
    return _omit_indices(y, solver, fit, indices[~is_valid]) if is_valid.any() else confirmed


def remove_suspects(y: Tensor, solver: SparseSolver, fit: SparseFit, errors: Tensor) -> SparseFit:
    """Like `remove_outliers`, where independent evidence gives the size of possible `errors`.

    `errors` is (measurement,), and 0 where there is no suspicion. An error is confirmed if the
    image predicts the measurement better than that, and the prediction shows it.
    """
    stds = fit.precision.prediction_stds
    indices = ((errors > 0) & (stds > 0)).nonzero()[:, 0]
    if not len(indices):
        return fit
    trial = _omit_indices(y, solver, fit, indices)
    residuals = (fit.precision.apply(y - trial.prediction) * stds**2)[indices].abs()
    prediction_errors = _SPARSE_ERROR_RATIO * trial.precision.whiten(y).std() * stds[indices]
    is_confirmed = (errors[indices] > prediction_errors) & (residuals > errors[indices] / 2)
    if is_confirmed.all():
        return trial
    return _omit_indices(y, solver, fit, indices[is_confirmed]) if is_confirmed.any() else fit
