"""Making noiseless, sparse measurements testable by the statistical models."""

import numpy as np

_RELATIVE_DITHER = 1e-3
_ROUNDING_ERROR = 1e-7  # Of float32, relative to the largest value.
_MIN_TIED_FRACTION = 0.25
_MAX_VALID_MAGNITUDE = 1e9  # Excludes overload codes, such as 2**31 - 1 and 9.9e37.


def add_dither(values: np.ndarray) -> np.ndarray:
    """Return (..., value) `values`, with fixed noise at 60 dB SNR if many consecutive ones tie.

    Exact zeros have an unbounded likelihood, so rounding error would decide between hypotheses.
    The result is for scoring only. Data with noise of its own is returned unchanged.
    """
    valid = values[abs(values) < _MAX_VALID_MAGNITUDE]
    is_tied = abs(np.diff(values)) <= _ROUNDING_ERROR * abs(valid).max(initial=0)
    if not valid.size or is_tied.sum() <= _MIN_TIED_FRACTION * values.size:
        return values
    return np.random.default_rng(0).normal(values, _RELATIVE_DITHER * valid.std())
