"""What the sums of complementary pairs reveal, without any model of the image.

A binary pattern and its complement together pass all the light, so every sum should be equal.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dmpcs.acquisition.splines import BASIS_SIZES, build_spline_basis

_MEDIAN_RADIUS = 5
_MIN_ERROR_SCORE = 6.0
_MIN_DRIFT, _MAX_DRIFT = 1e-3, 0.5
_MIN_GAIN_PER_SPLINE = 10.0  # In nats.
_MIN_SUMS_PER_SPLINE = 16


def _compute_running_median(sums: np.ndarray) -> np.ndarray:
    padded = np.pad(sums, ((0, 0), (_MEDIAN_RADIUS, _MEDIAN_RADIUS)), "reflect")
    return np.median(sliding_window_view(padded, 2 * _MEDIAN_RADIUS + 1, 1), 2)


def _fit_gain(sums: np.ndarray) -> np.ndarray:
    """Return the smooth trend of the (pattern,) `sums` over its first value, or ones."""
    best_trend, best_cost = np.ones_like(sums), np.inf
    floor = (1e-6 * np.abs(sums).max()) ** 2 + 1e-300
    for size in BASIS_SIZES[1:]:
        if size * _MIN_SUMS_PER_SPLINE <= len(sums):
            basis = build_spline_basis(len(sums), 1, size).numpy()
            trend = np.linalg.solve(basis @ basis.T, basis @ sums) @ basis
            cost = (
                len(sums) / 2 * np.log(np.var(sums - trend) + floor) + _MIN_GAIN_PER_SPLINE * size
            )
            if cost < best_cost:
                best_trend, best_cost = trend, cost
    is_drift = (
        _MIN_DRIFT * abs(best_trend[0]) < np.ptp(best_trend) < _MAX_DRIFT * abs(best_trend[0])
    )
    return best_trend / best_trend[0] if is_drift else np.ones_like(sums)


def analyze_pair_sums(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain of the light source and the size of isolated errors, or 0 for none.

    `sums` is (block, pattern), with NaN where a value is missing. Both results are flat.
    """
    sums = np.where(np.isnan(sums), np.nanmedian(sums), sums)
    level = _compute_running_median(sums)
    noise_std = 1.05 * np.median(np.abs(np.diff(sums))) + 1e-6 * np.abs(sums).max()
    is_error = np.abs(sums - level) > _MIN_ERROR_SCORE * noise_std
    gain = _fit_gain(np.where(is_error, level, sums).mean(0))
    return np.tile(gain, len(sums)), (np.abs(sums - level) * is_error).ravel()
