"""The steps from arranged raw values to a `Measurement`: validate, align, correct and record."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs

from dmpcs.acquisition.candidates import crop_to_complete_blocks
from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.acquisition.corrections import correct_measurements, describe_indices
from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.hypotheses import AcquisitionHypothesis, PatternCandidate
from dmpcs.acquisition.missing_values import find_saturated_values, predict_from_other_channels
from dmpcs.acquisition.structure import MIN_TESTABLE_COUNT
from dmpcs.acquisition.validation import select_hypothesis, validate_polarity
from dmpcs.errors import DmpcsError
from dmpcs.measurement import Measurement

_INSPECTED_PATTERN_COUNT = 8


def _has_complementary_pairs(covariance: MeasurementCovariance) -> bool:
    """Whether the patterns are binary, so that the two frames of a pair pass all the light."""
    indices = torch.arange(covariance.spec.pattern_count)[-_INSPECTED_PATTERN_COUNT:]
    return len(covariance.full_operator.compute_patterns(indices).unique()) == 2


def _count_patterns(hypothesis: AcquisitionHypothesis, value_count: int) -> int:
    """Return the number of patterns that a block's `value_count` raw values cover."""
    count = (value_count - hypothesis.shift) // (1 + hypothesis.pairs)
    max_count = hypothesis.candidate.spec.pattern_count
    return min(count, max_count) if hypothesis.candidate.can_omit else max_count


def _describe_unusable_values(
    is_saturated: np.ndarray, is_absent: np.ndarray, verb: str
) -> list[str]:
    """Describe the (measurement,) masks of saturated and of missing values."""
    masks = {
        "saturated measurement": is_saturated,
        "missing measurement": is_absent & ~is_saturated,
    }
    return [f"{verb} {describe_indices(mask, noun)}" for noun, mask in masks.items() if mask.any()]


class AlignedValues(NamedTuple):
    """Raw values that are combined into the measurements of an operator's rows."""

    y: np.ndarray
    """(channel, measurement), NaN where a value is missing."""
    is_clipped: np.ndarray
    """(measurement,): whether one of its values is saturated."""
    noise_gain: float
    """The noise on a measurement over that on a raw value."""
    sums: np.ndarray | None
    """(channel, sum): combinations of raw values that should be constant, if there are any."""
    sum_indices: np.ndarray | slice = slice(None)
    """The index into `sums` of each measurement."""


def condition_values(
    values: np.ndarray, config: AcquisitionConfig
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Apply `--dark` and `--invert` to (channel, block, value), and fill gaps from other channels.

    Returns the values, a mask of those that remain saturated, and what was done.
    """
    descriptions = []
    is_saturated = find_saturated_values(values) & config.check
    unclipped = np.where(is_saturated, np.nan, values)
    predicted = predict_from_other_channels(unclipped)
    if predicted_count := int(np.isnan(unclipped).sum() - np.isnan(predicted).sum()):
        descriptions.append(
            f"predicted {predicted_count:,} saturated or missing values from other channels"
        )
    values = np.where(is_saturated & np.isnan(predicted), values, predicted)
    is_saturated &= np.isnan(predicted)
    values = (values - config.dark) * (-1 if config.invert else 1)

    return values, is_saturated, descriptions


def build_measurement(
    raw: np.ndarray,
    values: np.ndarray,
    candidates: Sequence[PatternCandidate],
    config: AcquisitionConfig,
    pattern_scale: float,
) -> Measurement:
    """Return the measurement of (channel, block, value) `values`, which were arranged from `raw`.

    The operator's rows are `pattern_scale` times the displayed patterns.
    """
    if candidates[0].spec.kind == "mask":  # In a scan, a drift or an outlier looks like the scene.
        config = replace(config, check=False)
    values, is_saturated, descriptions = condition_values(values, config)
    cropped_values, cropped_candidates = crop_to_complete_blocks(values, candidates)
    hypothesis, findings = select_hypothesis(cropped_values, cropped_candidates, config)
    candidate = candidates[cropped_candidates.index(hypothesis.candidate)]
    descriptions = findings + descriptions
    covariance = candidate.get_covariance(_count_patterns(hypothesis, values.shape[2]))

    def group_by_pattern(array: np.ndarray) -> np.ndarray:
        """Map (channel, block, value) to (channel, measurement, value of the pattern)."""
        count = covariance.spec.pattern_count * config.values_per_pattern
        return hypothesis.align(array)[..., :count].reshape(
            len(array), -1, config.values_per_pattern
        )

    frames, is_clipped = group_by_pattern(values), (group_by_pattern(is_saturated) == 1).any((0, 2))
    pair_sums = frames.sum(2) if config.pairs and _has_complementary_pairs(covariance) else None
    y = frames[..., 0] - frames[..., 1:].sum(2)
    aligned = AlignedValues(y, is_clipped, math.sqrt(config.values_per_pattern), pair_sums)
    return assemble_measurement(raw, aligned, covariance, config, pattern_scale, descriptions)


def assemble_measurement(
    raw: np.ndarray,
    aligned: AlignedValues,
    covariance: MeasurementCovariance,
    config: AcquisitionConfig,
    pattern_scale: float,
    descriptions: list[str],
) -> Measurement:
    """Correct `aligned`, and record it with the `descriptions` of earlier corrections."""
    is_clipped = aligned.is_clipped.copy()
    if covariance.mean_index is not None:  # A clipped mean is better than none.
        is_clipped[covariance.mean_index] = False
    y = np.where(is_clipped, np.nan, aligned.y)
    is_absent = np.isnan(y.sum(0))
    if is_absent.all():
        raise DmpcsError(f"all {len(is_absent):,} measurements have a NaN value, expected numbers")
    corrected = correct_measurements(y, aligned.sums, covariance, config.check, aligned.sum_indices)
    if config.check and len(is_absent) >= MIN_TESTABLE_COUNT and np.nanstd(y):
        validate_polarity(corrected.image, config.invert)
    descriptions += (
        _describe_unusable_values(is_clipped, is_absent, "omitted") + corrected.descriptions
    )

    spec, y = covariance.spec, corrected.y
    if PatternCandidate(spec).can_omit:
        omitted = tuple(np.flatnonzero(corrected.is_omitted).tolist())
        spec, y = (
            structs.replace(spec, channels=len(y), omitted=omitted),
            y[:, ~corrected.is_omitted],
        )
    else:
        spec = structs.replace(spec, stack_size=len(y))
        descriptions = [text.replace("omitted", "predicted") for text in descriptions]
    return Measurement(
        pattern_scale * y.ravel(),
        spec,
        config.noise,
        bits=32,
        own_units=True,
        noise_scale=pattern_scale * aligned.noise_gain,
        corrections=tuple(descriptions),
        raw=raw,
        channel_type=config.channel_type,
        wavelengths=config.wavelengths,
    )
