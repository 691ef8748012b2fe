"""The absolute test: whether measurements describe an image at all."""

from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.evidence import evaluate_measurements
from dmpcs.acquisition.likelihood import (
    build_initial_precision,
    build_robust_precision,
)
from dmpcs.acquisition.sparse_fit import SparseSolver
from dmpcs.numerics.linalg import create_generator

MIN_TESTABLE_COUNT = 64
"""Fewer measurements than this contain too little evidence for any test."""

_MIN_GAIN, _MIN_SPARSE_GAIN = 18.0, 30.0  # In nats.
_MIN_GAIN_PER_COEFFICIENT = 1.2
_MAX_HIGH_FREQUENCY_RATIO, _MIN_DECAY_SCORE = 0.2, 2.2
_SIGNIFICANCE_LEVELS = ((3, 15.0), (10, 4.0))  # A number of shuffles, and the z-score it needs.
_FITTED_SHUFFLE_COUNT = 3
_CHUNK_COUNT = 8
_KURTOSIS_LIMITS = 6.0, 14.0


def _shuffle_residual(y: Tensor, covariance: MeasurementCovariance, seed: int) -> Tensor:
    """Permute the deviations of `y` from its slow trend. The mean's own measurement stays."""
    is_movable = ~y.isnan()
    if covariance.mean_index is not None:
        is_movable[covariance.mean_index] = False
    values = y[is_movable]
    medians = [float(chunk.median()) for chunk in values.tensor_split(_CHUNK_COUNT)]
    positions = np.linspace(-0.5, _CHUNK_COUNT - 0.5, len(values))
    trend = torch.from_numpy(np.interp(positions, range(_CHUNK_COUNT), medians))
    permutation = torch.randperm(len(values), generator=create_generator(seed))
    return y.masked_scatter(is_movable, (values - trend)[permutation] + values.median())


def _has_decaying_spectrum(y: Tensor, covariance: MeasurementCovariance) -> bool:
    """Whether the energy of `y` lies at much lower frequencies than that of shuffled values.

    This recognizes a scene of a few large coefficients, which the scores take for outliers.
    """
    precision = build_initial_precision(y, covariance)
    weights = precision.weights.square()
    energies = precision.compute_rotated_residual(y.nan_to_num()).square()
    ratio = energies @ weights / (energies.sum() * weights.mean() + 1e-100)
    shuffled_std = energies.norm() / (energies.sum() + 1e-100) * weights.std() / weights.mean()
    return bool(ratio < max(_MAX_HIGH_FREQUENCY_RATIO, 1 - _MIN_DECAY_SCORE * shuffled_std))


def has_image_structure(y: Tensor, covariance: MeasurementCovariance) -> bool:
    """Whether (measurement,) `y`, NaN where missing, fits better than its own shuffled values."""
    actual, gains = evaluate_measurements(y, covariance), []
    shuffles: list[Tensor] = []
    # A few coefficients cannot gain much.
    min_gain = min(_MIN_GAIN, _MIN_GAIN_PER_COEFFICIENT * actual.coefficient_count or _MIN_GAIN)
    for shuffle_count, min_z_score in _SIGNIFICANCE_LEVELS:
        for seed in range(len(shuffles), shuffle_count):
            shuffles.append(_shuffle_residual(y, covariance, seed))
            gains.append(actual.score - evaluate_measurements(shuffles[-1], covariance).score)
        if fmean(gains) > max(min_gain, min_z_score * stdev(gains)):
            return True
    if covariance.is_diagonal and _has_decaying_spectrum(y, covariance):
        return True
    # The linear estimate misses sparse scenes.
    solver = SparseSolver(build_initial_precision(y, covariance))
    actual_fit, *fits = (
        solver.fit(values.nan_to_num(), build_robust_precision(values, covariance))
        for values in (y, *shuffles[:_FITTED_SHUFFLE_COUNT])
    )
    sparse_gains = [actual_fit.compute_gain_over(fit) for fit in fits]
    margin = _MIN_SPARSE_GAIN + stdev(gains) + stdev(sparse_gains)
    return min(gains) + min(sparse_gains) > margin


def is_white_noise(y: Tensor, covariance: MeasurementCovariance, needs_mean: bool = True) -> bool:
    """Whether `y` is a mean level and white noise, as a flat field or a fine texture gives.

    Such measurements neither confirm their patterns nor contradict them. Unless `needs_mean` is
    set, the level may be zero or unmeasured.
    """
    precision, y = build_robust_precision(y, covariance), y.nan_to_num()
    residual = covariance.unrotate(precision.compute_rotated_residual(y))[~precision.is_missing]
    if residual.std() <= 1e-5 * y.abs().max():
        return True
    if covariance.mean_index is None:
        return False
    kurtosis = residual.pow(4).mean() / residual.square().mean() ** 2
    mean_signal = precision.fit_coefficients(y)[0] * covariance.flat_response.norm()
    # Lines of text add a few large values. A shuffled photograph's kurtosis grows with its count.
    max_kurtosis = np.clip(len(y) / 80, *_KURTOSIS_LIMITS)
    has_mean = mean_signal.abs() > 1.5 * residual.abs().max()
    return bool(kurtosis < max_kurtosis and (has_mean or not needs_mean))
