"""Saturated values, and values that only some channels of a stack lack."""

import numpy as np

_MIN_BIT_DEPTH = 8
_MIN_OVERLOAD_CODE = 1e37  # SCPI instruments report an overload as 9.9e37.
_MAX_SATURATED_FRACTION = 0.1
_MIN_PLATEAU_COUNT, _DISTINCT_VALUE_COUNT = 3, 12
_MIN_STACK_SIZE = 4
_REGRESSOR_COUNT = 32
_MIN_ROWS_PER_REGRESSOR = 4


def find_saturated_values(raw: np.ndarray) -> np.ndarray:
    """Return a mask of the values of `raw` that the detector clipped at its maximum.

    That maximum is a converter's full scale, or it repeats although the next values do not.
    """
    if (is_overload := np.abs(raw) > _MIN_OVERLOAD_CODE).any():
        return is_overload
    maximum = np.nanmax(raw)
    is_maximum = raw == maximum
    if is_maximum.mean() > _MAX_SATURATED_FRACTION:
        return np.zeros_like(is_maximum)
    if maximum + 1 >= 2**_MIN_BIT_DEPTH and np.log2(maximum + 1) % 1 == 0:
        return is_maximum
    if is_maximum.sum() < _MIN_PLATEAU_COUNT:
        return np.zeros_like(is_maximum)
    # Symmetric noiseless scenes repeat values too, to within rounding error.
    next_values = np.sort(raw[raw < maximum])[-_DISTINCT_VALUE_COUNT:]
    return is_maximum & bool((np.diff(next_values) > 1e-7 * abs(maximum)).all())


def predict_from_other_channels(values: np.ndarray) -> np.ndarray:
    """Return (channel, ...) `values` with NaN replaced by a regression on the complete channels.

    A measurement that most channels lack stays NaN, as do all in a stack of few channels.
    """
    table = values.reshape(len(values), -1).copy()
    is_missing = np.isnan(table)
    is_usable = is_missing.mean(0) < 0.5
    is_complete = ~is_missing[:, is_usable].any(1)
    if len(table) < _MIN_STACK_SIZE or is_complete.all() or not is_complete.any():
        return values
    is_training = ~is_missing.any(0)
    bin_count = min(
        _REGRESSOR_COUNT, is_complete.sum(), is_training.sum() // _MIN_ROWS_PER_REGRESSOR
    )
    if not bin_count:
        return values
    bins = [channels.mean(0) for channels in np.array_split(table[is_complete], bin_count)]
    regressors = np.stack([*bins, np.ones(table.shape[1])], 1)
    targets = table[~is_complete]
    coefficients = np.linalg.lstsq(regressors[is_training], targets[:, is_training].T)[0]
    is_predicted = is_missing[~is_complete] & is_usable
    table[~is_complete] = np.where(is_predicted, (regressors @ coefficients).T, targets)
    return table.reshape(values.shape)
