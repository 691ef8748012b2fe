"""From phase-shifted values or complex coefficients to a `Measurement` of `fourier`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.evidence import evaluate_measurements
from dmpcs.acquisition.interference import remove_interference
from dmpcs.acquisition.messages import OVERRIDE
from dmpcs.acquisition.phase_shifting import build_demodulation_matrix, group_by_frequency
from dmpcs.acquisition.phase_validation import validate_alignment
from dmpcs.acquisition.pipeline import AlignedValues, assemble_measurement, condition_values
from dmpcs.acquisition.reshape import combine_channels, reshape_measurements
from dmpcs.acquisition.streams import average_repeats
from dmpcs.acquisition.structure import MIN_TESTABLE_COUNT, has_image_structure, is_white_noise
from dmpcs.acquisition.validation import compute_margin
from dmpcs.errors import DmpcsError
from dmpcs.measurement import Measurement
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.fourier import (
    FOURIER_ORDERS,
    convert_to_indices,
    remove_conjugates,
)
from dmpcs.operators.specs import compute_grid_shape, compute_measurement_count

_TO_HARTLEY = np.array([[1, -1], [1, 1]])  # From (Re F, Im F) to the coefficients at k and -k.
_OFFSET_SCALE = 2.8  # A wrong value changes a coefficient by about this times the offset.
_SCORED_ROW_COUNT = 2048


class _Order(NamedTuple):
    """Frequencies that may have been displayed."""

    config: OperatorConfig
    frequencies: np.ndarray
    options: str = ""
    is_allowed: bool = True


def _iterate_orders(config: OperatorConfig, shape: tuple[int, int]) -> Iterator[_Order]:
    """Yield the stated order, and then those that it may be confused with."""
    assert config.sampling
    frequencies = config.sampling.compute_frequencies(shape)
    yield _Order(config, frequencies)
    if len(distinct := remove_conjugates(frequencies, shape)) < len(frequencies):
        yield _Order(config, distinct, "that conjugate frequencies were measured once")
    variants = {
        f"--order {name}": replace(config, order=name, mask=None, layout="row")
        for name in FOURIER_ORDERS
        if config.sampling.named_order not in (None, name)
    }
    if config.mask is not None:
        variants[f"--layout {config.other_layout}"] = replace(config, layout=config.other_layout)
    for options, variant in variants.items():
        assert variant.sampling
        is_allowed = config.order is None and config.mask is None
        yield _Order(variant, variant.sampling.compute_frequencies(shape), options, is_allowed)


def _collect_rows(
    pairs: np.ndarray, frequencies: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Average (..., frequency, 2) Hartley coefficients of the same row, ignoring NaN.

    Returns (..., row), and the index of each row's first frequency.
    """
    frequencies = frequencies[: pairs.shape[-2]]
    indices = convert_to_indices(np.stack([frequencies, -frequencies], 1), shape).ravel()
    order = indices.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(indices[order], prepend=-1))
    values = pairs.reshape(*pairs.shape[:-2], -1)[..., order]
    sums, counts = (
        np.add.reduceat(x, starts, -1, float) for x in (np.nan_to_num(values), ~np.isnan(values))
    )
    row_order = order[starts].argsort()
    with np.errstate(invalid="ignore"):
        return (sums / counts)[..., row_order], order[starts][row_order] // 2


def _select_order(pairs: np.ndarray, orders: list[_Order], shape: tuple[int, int]) -> _Order:
    """Return the order under which (block, frequency, 2) `pairs` describe an image."""
    pattern_shape, fits = orders[0].config.get_pattern_shape(shape), []
    orders = [order for order in orders if len(order.frequencies) >= pairs.shape[1]]
    rows = [_collect_rows(pairs, order.frequencies, pattern_shape)[0] for order in orders]
    count = min(_SCORED_ROW_COUNT, *(values.shape[1] for values in rows))
    if np.isfinite(rows[0][:, :count]).sum() < MIN_TESTABLE_COUNT:
        return orders[0]
    for order, values in zip(orders, rows, strict=True):
        covariance = MeasurementCovariance(order.config.build_spec_for_row_count(shape, count))
        y = torch.from_numpy(values[:, :count]).flatten()
        penalty = compute_margin(len(y)) * (bool(order.options) + (not order.is_allowed)) / 4
        fits.append((evaluate_measurements(y, covariance).score - penalty, order, y, covariance))
    _, order, y, covariance = max(fits, key=lambda fit: fit[0])
    if not (has_image_structure(y, covariance) or is_white_noise(y, covariance)):
        raise DmpcsError(
            "the measurements do not fit the frequencies: they describe an image no better than"
            f" the same values shuffled. Check --order, --phases and --shape. {OVERRIDE}"
        )
    if not order.is_allowed:
        raise DmpcsError(
            f"the measurements have another order of frequencies: use {order.options}. {OVERRIDE}"
        )
    return order


def _arrange_values(
    raw: np.ndarray, shape: tuple[int, int], order: _Order, config: AcquisitionConfig
) -> np.ndarray:
    """Return (channel, block, value): each frequency's phases, or its Re and Im, in turn."""
    block_count = math.prod(compute_grid_shape(shape, order.config.get_pattern_shape(shape)))
    max_count, raw = len(order.frequencies), np.atleast_1d(np.squeeze(raw))
    if config.phases is None:
        real, imaginary = (
            reshape_measurements(
                average_repeats(part, config.repeats), shape, block_count, max_count, config
            )
            for part in (raw.real, raw.imag)
        )
        return np.stack([real, imaginary], -1).reshape(*real.shape[:2], -1)
    raw, phase_count = average_repeats(raw, config.repeats), len(config.phases)
    if raw.ndim == 2 and block_count == 1 and phase_count in raw.shape:
        table = raw if raw.shape[1] == phase_count else raw.T
        # The columns are channels if they vary together, and phases if their sum is constant.
        deviations = np.nan_to_num(table - np.nanmedian(table, 0))
        if (
            not config.channel_type
            and np.abs(deviations.sum(1)).sum() < 0.8 * abs(deviations).sum()
        ):
            raw = table.ravel()
    return reshape_measurements(raw, shape, block_count, max_count * phase_count, config)


def build_fourier_measurement(
    raw: np.ndarray,
    samples: np.ndarray,
    shape: tuple[int, int],
    operator_config: OperatorConfig,
    config: AcquisitionConfig,
) -> Measurement:
    """Return the measurement of `samples`, the values in `raw` listed by frequency.

    They are phase-shifted if `config.phases` is set, and otherwise complex.
    """
    pattern_shape = operator_config.get_pattern_shape(shape)
    orders = list(_iterate_orders(operator_config, pattern_shape))
    values, is_saturated, descriptions = condition_values(
        _arrange_values(samples, shape, orders[0], config), config
    )
    demodulation = build_demodulation_matrix(config.phases) if config.phases else np.eye(2)
    to_hartley, group_size = _TO_HARTLEY @ demodulation[:2], demodulation.shape[1]
    validate_alignment(combine_channels(values)[0], orders[0].frequencies, config)
    groups = group_by_frequency(values, group_size)
    is_clipped = group_by_frequency(is_saturated, group_size).max((0, 3))
    if config.check and config.phases and groups.shape[1] == 1:
        cleaned, cycles = remove_interference(groups[:, 0], config.phases)
        groups, listing = cleaned[:, None], ", ".join(f"{value:.3g}" for value in cycles)
        descriptions += [f"removed interference at {listing} cycles per value"] * bool(cycles)

    order, pairs = orders[0], groups @ to_hartley.T
    if config.check:
        order = _select_order(combine_channels(pairs), orders, shape)
    if order.options:
        descriptions.insert(0, f"detected {order.options}")
    y, frequency_indices = _collect_rows(pairs, order.frequencies, pattern_shape)
    row_count = y.shape[2]
    if config.rate is not None:
        row_count = compute_measurement_count(config.rate, math.prod(pattern_shape))
        if row_count > y.shape[2]:
            raise DmpcsError(
                f"--rate {config.rate:g} needs {row_count:,} real numbers, but the frequencies"
                f" give {y.shape[2]:,}"
            )
    frequency_indices = frequency_indices[:row_count]
    offsets = None
    if config.phases:
        offsets = _OFFSET_SCALE * groups[:, :, : frequency_indices[-1] + 1] @ demodulation[2]
    block_starts = np.arange(y.shape[1])[:, None] * (frequency_indices[-1] + 1)
    aligned = AlignedValues(
        y[..., :row_count].reshape(len(y), -1),
        is_clipped[:, frequency_indices].ravel(),
        float(np.sqrt(np.square(to_hartley).sum() / 2)),
        None if offsets is None else offsets.reshape(len(y), -1),
        (block_starts + frequency_indices).ravel(),
    )
    covariance = MeasurementCovariance(order.config.build_spec_for_row_count(shape, row_count))
    pattern_scale = math.prod(pattern_shape) ** -0.5
    return assemble_measurement(raw, aligned, covariance, config, pattern_scale, descriptions)
