"""Samples that are stored on their grid: an HxW k-space or scan, with gaps where it has none."""

from dataclasses import replace

import numpy as np

from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.errors import DmpcsError
from dmpcs.io.sampling_masks import find_mask_indices, read_mask
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.fourier import convert_to_frequencies

_MAX_LIST_WIDTH = 4


def find_grid_shape(raw: np.ndarray, config: OperatorConfig) -> tuple[int, int] | None:
    """Return the image shape that the mask implies, or else `raw` if it is one HxW grid."""
    if config.block or config.order is not None:
        return None
    if config.mask is not None:
        return read_mask(config.mask).shape[:2]
    is_grid = np.iscomplexobj(raw) or config.kind == "mask"
    return (
        raw.shape[:2]
        if is_grid and raw.ndim >= 2 and min(raw.shape[:2]) > _MAX_LIST_WIDTH
        else None
    )


def _select_samples(is_present: np.ndarray, config: OperatorConfig) -> np.ndarray:
    """Return the flattened positions of the mask, or without one those that `is_present`."""
    shape = is_present.shape[0], is_present.shape[1]
    mask = np.atleast_3d(is_present).max(2) if config.mask is None else read_mask(config.mask)
    if not mask.any():
        raise DmpcsError(f"the array of shape {is_present.shape} has no samples, expected numbers")
    return find_mask_indices(mask, shape, False)


def _gather_pixels(scan: np.ndarray, config: OperatorConfig) -> tuple[np.ndarray, OperatorConfig]:
    """Return the samples of `scan` as a list, and the options that describe that list."""
    indices = _select_samples(~np.isnan(scan), config)
    mask = np.isin(np.arange(scan.shape[0] * scan.shape[1]), indices).reshape(scan.shape[:2])
    return scan[mask], replace(config, mask=mask, layout="row")


def _gather_coefficients(
    spectrum: np.ndarray, config: OperatorConfig
) -> tuple[np.ndarray, OperatorConfig]:
    """Return the samples of a centered or unshifted `spectrum` by radius, and their options.

    Without a mask, zeros and NaN are not samples.
    """
    magnitudes, (height, width) = np.nan_to_num(np.abs(spectrum)), spectrum.shape[:2]
    indices, center = _select_samples(magnitudes > 0, config), np.array([height, width]) // 2
    frequencies = convert_to_frequencies(indices, (height, width))
    energies = np.atleast_3d(magnitudes**2).sum(2).ravel()[indices]
    if energies @ np.cos(2 * np.pi * frequencies / (height, width)).sum(1) < 0:
        frequencies = np.stack(np.divmod(indices, width), 1) - center
    order = np.square(frequencies / (height, width)).sum(1).argsort(kind="stable")
    values = spectrum.reshape(-1, *spectrum.shape[2:])[indices[order]]
    return values, replace(config, mask=None, order=frequencies[order], layout="row")


def list_samples(
    raw: np.ndarray,
    shape: tuple[int, int],
    operator_config: OperatorConfig,
    config: AcquisitionConfig,
) -> tuple[np.ndarray, OperatorConfig]:
    """Return `raw` as a list if it is a grid of `shape`, and the options that describe the list.

    Two real columns of Fourier coefficients become complex. Other input is returned as it is.
    """
    kind = operator_config.kind
    is_grid = raw.shape[:2] == shape and operator_config.order is None and not operator_config.block
    if is_grid and kind == "mask":
        return _gather_pixels(raw, operator_config)
    if np.iscomplexobj(raw):
        return _gather_coefficients(raw, operator_config) if is_grid else (raw, operator_config)
    is_plain = not (config.phases or config.pairs or config.channel_type or operator_config.block)
    if kind == "fourier" and is_plain and raw.shape[1:] == (2,):
        return raw[:, 0] + 1j * raw[:, 1], operator_config
    return raw, operator_config
