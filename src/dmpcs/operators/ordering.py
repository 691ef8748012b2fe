"""Deterministic ordering of coefficients. Stored measurements depend on every tie-break."""

import numpy as np


def compute_squared_radii(height: int, width: int) -> np.ndarray:
    """Return, for each flattened DCT coefficient, an integer that grows with radial frequency."""
    rows, columns = np.ogrid[:height, :width]
    return ((rows * width) ** 2 + (columns * height) ** 2).ravel()


def find_smallest_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` smallest 1-D `values`, sorted. The sort is stable."""
    last_index = max(count - 1, 0)
    candidates = np.flatnonzero(values <= np.partition(values, last_index)[last_index])
    return candidates[np.argsort(values[candidates], kind="stable")[:count]]
