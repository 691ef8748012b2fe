"""Bringing a lab's array of raw measurements into the order (channel, block, value)."""

import numpy as np

from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.errors import DmpcsError

_MIN_SPECTRUM_LENGTH = 16
_MIN_CHANNEL_CORRELATION = 0.5


def _interleave_pairs(raw: np.ndarray, block_count: int) -> np.ndarray:
    """Merge an axis of length 2 into the measurement axis, if `raw` has one."""
    if raw.ndim > 1 and raw.shape[-1] == 2:
        return raw.reshape(*raw.shape[:-2], -1)
    if raw.ndim == 2 and len(raw) == 2 and block_count != 2:
        return raw.T.ravel()
    return raw


def _center_columns(table: np.ndarray) -> np.ndarray:
    is_finite = ~np.isnan(table)
    return np.nan_to_num(table - np.nansum(table, 0) / is_finite.sum(0).clip(1))


def _compute_roughness(table: np.ndarray) -> float:
    """Return the power of differences down the columns over their variance: 2 for white noise."""
    centered = _center_columns(table)
    return float(np.square(np.diff(centered, axis=0)).sum() / (np.square(centered).sum() + 1e-300))


def _are_columns_correlated(table: np.ndarray) -> bool:
    centered = _center_columns(table)
    unit_columns = centered / (np.linalg.norm(centered, axis=0) + 1e-300)
    correlations = (unit_columns[:, 1:] * unit_columns[:, :-1]).sum(0)
    return bool(np.median(np.abs(correlations)) > _MIN_CHANNEL_CORRELATION)


def _find_measurement_axis(
    table: np.ndarray, max_count: int, shape: tuple[int, int], config: AcquisitionConfig
) -> int:
    """Return the axis of a 2-D `table` that counts measurements. The other counts channels."""
    if table.shape.count(config.channel_count) == 1:
        return 1 - table.shape.index(config.channel_count)
    axis = int(table.shape[1] > table.shape[0])
    if max_count in table.shape:
        axis = table.shape.index(max_count)
    if min(table.shape) >= _MIN_SPECTRUM_LENGTH:
        # Neighboring bands or frames are alike, and consecutive measurements are not.
        roughness = _compute_roughness(table), _compute_roughness(table.T)
        if min(roughness) < max(roughness) / 2:
            axis = int(np.argmax(roughness))
    could_be_folded = table.size == max_count and not config.channel_type
    if could_be_folded and (
        table.shape == shape or not _are_columns_correlated(np.moveaxis(table, axis, 0))
    ):
        raise DmpcsError(
            f"the measurements have shape {table.shape}, which could be several channels or one"
            " folded channel: use --channels, or save one channel as a single row or column, in"
            " acquisition order"
        )
    return axis


def _arrange_blocks(raw: np.ndarray, block_count: int) -> np.ndarray:
    if raw.ndim in (2, 3) and len(raw) == block_count:
        return np.moveaxis(np.atleast_3d(raw), 2, 0)
    if raw.ndim == 2 and raw.shape[1] == block_count:
        return raw.T[None]
    raise DmpcsError(
        f"the measurements have shape {raw.shape}, expected {block_count} x M or"
        f" {block_count} x M x channels for {block_count} blocks"
    )


def reshape_measurements(
    raw: np.ndarray,
    shape: tuple[int, int],
    block_count: int,
    max_pattern_count: int,
    config: AcquisitionConfig,
) -> np.ndarray:
    """Return float64 (channel, block, value) for an image of `shape`, with pairs interleaved.

    `config.skip` values are dropped from the start of a single stream, or else from each block's
    row. A single stream is split into `config.frames` equal parts.
    """
    skip, pairs = config.skip, config.pairs
    raw = np.atleast_1d(np.squeeze(raw)).astype(np.float64)
    raw = _interleave_pairs(raw, block_count) if pairs else raw
    if raw.ndim == 1:
        value_count, frame_count = len(raw[skip:]), config.frames or 1
        if value_count % frame_count:
            raise DmpcsError(
                f"there are {value_count:,} measurements, expected a multiple of --frames"
                f" {frame_count}: check --skip, and remove any incomplete frame"
            )
        if (value_count := value_count // frame_count) % block_count:
            raise DmpcsError(
                f"there are {value_count:,} measurements, expected a multiple of {block_count}"
                " blocks: check --shape, --block and --skip"
            )
        arranged = raw[skip:].reshape(frame_count, block_count, value_count // block_count)
    elif block_count > 1:
        arranged = _arrange_blocks(raw, block_count)[..., skip:]
    elif raw.ndim == 2:
        axis = _find_measurement_axis(raw, max_pattern_count * (1 + pairs) + skip, shape, config)
        arranged = np.moveaxis(raw, axis, 1)[:, None, skip:]
    else:
        raise DmpcsError(f"the measurements have shape {raw.shape}, expected M or M x channels")
    if config.frames not in (None, len(arranged)):
        raise DmpcsError(
            f"--frames is {config.frames}, but the measurements have shape {raw.shape}:"
            f" expected one stream, or M x {config.frames}"
        )
    if arranged.shape[2] < 1 + pairs:
        raise DmpcsError(f"--skip is {skip}, which leaves no measurements")
    if (is_empty := np.isnan(arranged).all((1, 2))).any():
        raise DmpcsError(f"channel {is_empty.argmax()} has only NaN values, expected numbers")
    return arranged


def combine_channels(values: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Return the mean over the first axis, weighted by the inverse spread of each channel.

    The spreads are those of `like` if it is given.
    """
    if len(values) == 1:
        return values[0]
    spreads = np.nanstd((values if like is None else like).reshape(len(values), -1), 1)
    weights = np.divide(1, spreads, np.zeros_like(spreads), where=spreads > 0)
    return np.tensordot(weights / (weights.sum() or 1), values, 1)
