"""Removing offset, drift and outliers from aligned measurements, and describing what was done."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.dither import add_dither
from dmpcs.acquisition.faults import build_solver, fit_faults, select_baseline
from dmpcs.acquisition.pair_sums import analyze_pair_sums
from dmpcs.acquisition.reshape import combine_channels
from dmpcs.acquisition.sparse_fit import SparseFit
from dmpcs.acquisition.structure import MIN_TESTABLE_COUNT

_LISTED_INDEX_COUNT = 8
_MIN_LEVEL_TO_DRIFT = 2.0
_MAX_DROPOUT = 0.05


@dataclass(frozen=True)
class CorrectedMeasurements:
    """The result of `correct_measurements`."""

    y: np.ndarray
    """(channel, measurement). Where `is_omitted` is true, it holds a prediction."""
    is_omitted: np.ndarray
    """(measurement,): missing values and outliers."""
    image: np.ndarray
    """A (height, width) estimate of the channels' mean."""
    descriptions: list[str]


def describe_indices(is_selected: np.ndarray, noun: str) -> str:
    """Return, for example, `2 outliers at indices 7, 90` for a 1-D mask and the noun `outlier`."""
    indices = np.flatnonzero(is_selected)
    if len(indices) == 1:
        return f"1 {noun} at index {indices[0]}"
    listing = ", ".join(map(str, indices[:_LISTED_INDEX_COUNT]))
    ellipsis = ", ..." if len(indices) > _LISTED_INDEX_COUNT else ""
    return f"{len(indices):,} {noun}s at indices {listing}{ellipsis}"


def _fit_channels(y: Tensor, fit: SparseFit) -> tuple[Tensor, Tensor]:
    """Return each row's baseline, and its prediction from a multiple of the image of `fit`."""
    precision = fit.precision
    whitened = precision.whiten(fit.prediction)
    factors = precision.whiten(y) @ whitened / (whitened @ whitened + 1e-100)
    details = (factors[:, None] if len(y) > 1 else 1) * fit.prediction
    coefficients = precision.fit_coefficients(y - details)
    flat = coefficients[:, :1] * precision.covariance.flat_response
    return coefficients[:, 1:] @ precision.basis, details + flat


def _convert_to_gain(reference: Tensor, fit: SparseFit) -> Tensor | None:
    """Return the drift of `fit` as a gain, or None if the light level cannot explain it.

    Under 0/1 patterns half of the light is in every measurement, so its drift is an offset's.
    """
    baseline = _fit_channels(reference[None], fit)[0][0]
    drift, is_valid = baseline - baseline[0], ~fit.precision.is_missing
    level = (reference - drift)[is_valid].mean()
    spread = (reference - drift - level)[is_valid].abs().median()
    return (
        1 + drift / level
        if level.abs() > _MIN_LEVEL_TO_DRIFT * max(drift.abs().max(), spread)
        else None
    )


def correct_measurements(
    y: np.ndarray,
    pair_sums: np.ndarray | None,
    covariance: MeasurementCovariance,
    check: bool,
    sum_indices: np.ndarray | slice = slice(None),
) -> CorrectedMeasurements:
    """Correct (channel, measurement) `y`, which is NaN where a value is missing.

    `pair_sums` has the same shape, and is given if the patterns are complementary pairs. Where
    measurements share a sum, `sum_indices` gives the index of each one's.
    Without `check`, only a constant offset is looked for.
    """
    is_missing = torch.from_numpy(np.isnan(y).any(0))
    check = check and int((~is_missing).sum()) >= MIN_TESTABLE_COUNT
    is_absent = is_missing.clone()
    if check and (index := covariance.mean_index) is not None:
        # Only the light level of 0/1 patterns can show a dropout of the all-on pattern.
        level, spread = np.nanmedian(y[0]), np.nanstd(y[0])
        is_missing[index] |= bool(abs(y[0, index]) < _MAX_DROPOUT * (abs(level) - 2 * spread))
    gain, errors = torch.ones(y.shape[1], dtype=torch.float64), None
    if check and pair_sums is not None:
        # The sums are scaled like the differences, so that errors have the same units.
        sums = combine_channels(pair_sums, like=y).reshape(covariance.block_count, -1)
        gain, errors = (torch.from_numpy(x[sum_indices]) for x in analyze_pair_sums(sums))
    combined = combine_channels(y)
    reference = torch.from_numpy(add_dither(combined) if check else combined).nan_to_num() / gain
    solver, precision = build_solver(reference, covariance, is_missing)
    if check:
        fit = fit_faults(reference, solver, precision, errors)
    else:
        fit = select_baseline(reference, solver, precision, max_size=1)
    if len(fit.precision.basis) > 1 and (factor := _convert_to_gain(reference, fit)) is not None:
        gain, reference = gain * factor, reference / factor
        fit = select_baseline(reference, solver, fit.precision, max_size=1)

    values = torch.from_numpy(np.nan_to_num(y)) / gain
    baselines, predictions = _fit_channels(values, fit)
    is_omitted = fit.precision.is_missing
    descriptions = []
    if (is_outlier := (is_omitted & ~is_absent).numpy()).any():
        descriptions.append(f"omitted {describe_indices(is_outlier, 'outlier')}")
    if drift := float(gain.max() - gain.min()):
        descriptions.append(f"corrected a gain drift of {100 * drift:.2g}%")
    if len(fit.precision.basis):
        low, high = (f"{value:.4g}" for value in baselines.mean(0).aminmax())
        offset = (
            f"of {low}"
            if len(fit.precision.basis) == 1
            else f"that drifts between {low} and {high}"
        )
        descriptions.append(f"subtracted an offset {offset}")
    mean = fit.precision.fit_coefficients(reference - fit.prediction)[0]
    corrected = torch.where(is_omitted, predictions, values - baselines)
    return CorrectedMeasurements(
        corrected.numpy(), is_omitted.numpy(), (fit.image[0, 0] + mean).numpy(), descriptions
    )
