"""Removing periodic interference, such as mains hum or lamp flicker, from phase-shifted values.

The offset of each frequency's values does not depend on the scene, so a line in the offsets'
spectrum is interference. It has one value per group of n phases, so the line is an alias of one of
n frequencies. Each predicts another error in the coefficients, which decides between them.
"""

import numpy as np
from numpy.polynomial import Polynomial

from dmpcs.acquisition.phase_shifting import Phases, build_demodulation_matrix
from dmpcs.acquisition.reshape import combine_channels

_MIN_GROUP_COUNT = 128
_TREND_DEGREE, _MAX_DEVIATION = 3, 8.0  # The latter in median deviations.
_SPECTRUM_WINDOW, _POWER_WINDOW = 5, 33
_MIN_LINE_TO_FLOOR = 6.0
_MAX_LINE_COUNT = 8
_MIN_GAIN = 10.0  # In nats.


def _smooth(values: np.ndarray, length: int) -> np.ndarray:
    return np.convolve(np.pad(values, length // 2, "reflect"), np.ones(length) / length, "valid")


def _compute_deviations(offsets: np.ndarray) -> np.ndarray:
    """Return 1-D `offsets` without their drift, with outliers clipped, and 0 where missing."""
    indices, level = np.arange(len(offsets)), np.nanmedian(offsets)
    filled = np.where(np.isnan(offsets), level, offsets)
    limit = _MAX_DEVIATION * np.median(abs(filled - level))
    trend = Polynomial.fit(indices, filled.clip(level - limit, level + limit), _TREND_DEGREE)
    deviations = np.nan_to_num(offsets - trend(indices))
    limit = _MAX_DEVIATION * np.median(abs(deviations))
    return deviations.clip(-limit, limit)


def _find_lines(spectrum: np.ndarray) -> list[np.ndarray]:
    """Return the bins of each of the strongest lines in `spectrum`, except the one at zero."""
    power = _smooth(abs(spectrum) ** 2, _SPECTRUM_WINDOW)
    bins = np.flatnonzero(power > _MIN_LINE_TO_FLOOR * np.median(power))
    runs = np.split(bins, np.flatnonzero(np.diff(bins) > 1) + 1)
    lines = [run for run in runs if len(run) and run[0]]
    return sorted(lines, key=lambda run: -power[run].sum())[:_MAX_LINE_COUNT]


def _compute_cost(groups: np.ndarray, demodulation: np.ndarray) -> float:
    """Return the coefficients' negative log-likelihood under their local power, in nats."""
    powers = np.nan_to_num(np.square(groups @ demodulation[:2].T).sum(1))
    return float(np.log(_smooth(powers, _POWER_WINDOW) + 1e-300).sum())


def _synthesize_interference(
    spectra: np.ndarray, bins: np.ndarray, alias: int, group_count: int, offset_weights: np.ndarray
) -> np.ndarray:
    """Return the (..., group, phase) sinusoid whose offsets have (..., bin) `spectra` at `bins`."""
    phase_count = len(offset_weights)
    cycles = (bins / group_count + alias) / phase_count
    delays = np.exp(2j * np.pi * cycles[:, None] * np.arange(phase_count))
    lines = np.zeros((*spectra.shape, phase_count), complex)
    lines[..., bins, :] = (spectra[..., bins] / (delays @ offset_weights))[..., None] * delays
    return np.fft.irfft(lines, group_count, -2)


def remove_interference(groups: np.ndarray, phases: Phases) -> tuple[np.ndarray, list[float]]:
    """Return (channel, frequency, phase) `groups` without the lines that the coefficients confirm.

    Also returns each line's frequency, in cycles per value.
    """
    demodulation, group_count = build_demodulation_matrix(phases), groups.shape[1]
    reference = combine_channels(groups)
    if np.isfinite(reference.sum(1)).sum() < _MIN_GROUP_COUNT:
        return groups, []
    spectrum = np.fft.rfft(_compute_deviations(reference @ demodulation[2]))
    lines = []
    for bins in _find_lines(spectrum):
        trials = [
            reference
            - _synthesize_interference(spectrum, bins, alias, group_count, demodulation[2])
            for alias in range(len(phases))
        ]
        costs = [_compute_cost(trial, demodulation) for trial in trials]
        if min(costs) < _compute_cost(reference, demodulation) - _MIN_GAIN:
            lines.append((bins, int(np.argmin(costs))))
            reference = trials[lines[-1][1]]
    if not lines:
        return groups, []
    spectra = np.fft.rfft([*map(_compute_deviations, groups @ demodulation[2])])
    cycles = []
    for bins, alias in lines:
        groups = groups - _synthesize_interference(
            spectra, bins, alias, group_count, demodulation[2]
        )
        peak = (bins[abs(spectrum[bins]).argmax()] / group_count + alias) / len(phases)
        cycles.append(float(min(peak, 1 - peak)))
    return groups, cycles
