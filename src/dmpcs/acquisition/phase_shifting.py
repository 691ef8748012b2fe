"""Phase-shifted sinusoids: the patterns, their demodulation, and tests of their alignment.

The pattern of frequency (ky, kx) is (1 + cos(2 pi (ky y / H + kx x / W) + phase)) / 2. It measures
offset + Re(F exp(-i phase)) / 2, where F is `numpy.fft.fft2` of the image at that frequency.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmpcs.errors import DmpcsError

Phases = tuple[float, ...]
"""The phases of each frequency's patterns in degrees, in display order."""

_COMMON_PHASES: dict[str, Phases] = {
    "3": (0, 120, 240),
    "4": (0, 90, 180, 270),
    "0,180,90,270": (0, 180, 90, 270),
}
_MAX_PHASE_COUNT, _MAX_CONDITION_NUMBER = 360, 100
_WINDOW_LENGTH = 12
# In logarithms of a window's error power. They keep false alarms under 1 in 1,000 acquisitions.
_MIN_WINDOW_GAIN, _MIN_TOTAL_GAIN, _MIN_ALIGNED_GAIN = 0.5, 20.0, 5.0


def _build_design_matrix(phases: Phases) -> np.ndarray:
    """Return the (phase, 3) matrix that maps (Re F, Im F, offset) to measured values."""
    angles = np.radians(phases)
    return np.stack([np.cos(angles) / 2, np.sin(angles) / 2, np.ones_like(angles)], 1)


def parse_phases(phases: int | str | Sequence[float]) -> Phases:
    """Return the degrees of a count of equal steps, or of a list, which may be comma-separated."""
    try:
        values = np.array(phases.split(",") if isinstance(phases, str) else phases, float).ravel()
    except (TypeError, ValueError):
        values = np.array([])
    if len(values) == 1 and values[0] in range(1, _MAX_PHASE_COUNT + 1):
        values = np.arange(values[0]) * 360 / values[0]
    degrees = tuple(values.tolist())
    is_list = len(values) >= 3 and np.isfinite(values).all()
    if not is_list or np.linalg.cond(_build_design_matrix(degrees)) > _MAX_CONDITION_NUMBER:
        raise DmpcsError(
            f"--phases is {phases}, expected a count of 3 or more, or at least 3 distinct phases"
            " in degrees such as 0,180,90,270"
        )
    return degrees


def compute_sinusoids(frequency: np.ndarray, phases: Phases, shape: tuple[int, int]) -> np.ndarray:
    """Return the float32 (phase, height, width) patterns in 0..1 of the (ky, kx) `frequency`."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    cycles = frequency[0] * rows / shape[0] + frequency[1] * columns / shape[1]
    angles = 2 * np.pi * cycles + np.radians(phases)[:, None, None]
    return ((1 + np.cos(angles)) / 2).astype(np.float32)


def build_demodulation_matrix(phases: Phases) -> np.ndarray:
    """Return the (3, phase) least-squares map from measured values to (Re F, Im F, offset)."""
    return np.linalg.pinv(_build_design_matrix(phases))


def group_by_frequency(values: np.ndarray, phase_count: int) -> np.ndarray:
    """Reshape (..., value) to (..., frequency, phase), without an incomplete last frequency."""
    count = values.shape[-1] // phase_count
    return values[..., : count * phase_count].reshape(*values.shape[:-1], count, phase_count)


def _compute_error_powers(stream: np.ndarray, phases: Phases, delay: int) -> np.ndarray:
    """Return, per value, the power that sinusoids on a slowly varying offset do not explain."""
    groups = group_by_frequency(stream[delay:], len(phases))
    parameters = groups @ build_demodulation_matrix(phases).T
    residuals = groups - parameters @ _build_design_matrix(phases).T
    offset_variance = np.square(build_demodulation_matrix(phases)[2]).sum()
    steps = np.diff(parameters[:, 2]) ** 2 / (2 * offset_variance)
    powers = (steps + np.square(residuals[1:]).sum(1)) / (len(phases) - 2)
    return np.r_[np.full(delay, np.nan), powers.repeat(len(phases))]


class Misalignment(NamedTuple):
    """Evidence that a stream has other `phases`, or a `delay`, from the value at `start_index`."""

    gain: float
    phases: str
    delay: int
    start_index: int


def _compare_powers(stated: np.ndarray, other: np.ndarray, floor: float) -> tuple[float, int]:
    """Return the largest gain of `other` over a run of windows, and the index where it starts."""
    length = min(len(stated), len(other))
    stated, other = (
        np.log(group_by_frequency(powers[:length], _WINDOW_LENGTH).mean(1) + floor)
        for powers in (stated, other)
    )
    gains = np.nan_to_num(stated - other)
    totals = np.r_[0, (gains - _MIN_WINDOW_GAIN).cumsum()]
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    is_slip = gains[:start].sum() < -_MIN_ALIGNED_GAIN
    return totals[stop] - totals[start], _WINDOW_LENGTH * start * is_slip


def find_misalignment(stream: np.ndarray, phases: Phases | None) -> Misalignment | None:
    """Return a grouping of the 1-D `stream` under which the offset is clearly more constant.

    This needs no model of the image. If `phases` is None, the stream is stated to have no groups.
    The result's `phases` is the value for `--phases`, or empty for the stated ones.
    """
    if len(stream) < 2 * max(_WINDOW_LENGTH, len(phases or ())):
        return None
    floor = (1e-6 * np.nanmax(np.abs(stream))) ** 2 + 1e-300
    stated = _compute_error_powers(stream, phases, 0) if phases else np.diff(stream) ** 2 / 2
    alternatives = {name: other for name, other in _COMMON_PHASES.items() if other != phases}
    results = []
    for name, other in (({"": phases} if phases else {}) | alternatives).items():
        for delay in range(len(other)):
            gain, index = _compare_powers(
                stated, _compute_error_powers(stream, other, delay), floor
            )
            results.append(Misalignment(gain, name, delay, index))
    best = max(results, key=lambda result: result.gain)
    return best if best.gain > _MIN_TOTAL_GAIN else None
