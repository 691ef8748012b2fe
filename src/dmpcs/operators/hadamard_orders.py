"""Named orders of Hadamard patterns. docs/formats.md is the specification.

(u, v) are a pattern's sequencies: its numbers of vertical and horizontal sign changes.
"""

import math
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from dmpcs.operators.ordering import find_smallest_indices

HadamardOrder = Literal[
    "zigzag",
    "natural",
    "sequency",
    "walsh",
    "dyadic",
    "diagonal",
    "cake",
    "cake-sequency",
    "shells",
    "circular",
    "xy",
    "zigzag-transposed",
    "diagonal-transposed",
    "cake-walsh",
]
HADAMARD_ORDERS: tuple[HadamardOrder, ...] = get_args(HadamardOrder)
SQUARE_HADAMARD_ORDERS = HADAMARD_ORDERS[:-3]
"""The orders that differ on a square. There each of the others is the transpose of one of these."""


def compute_sequencies(length: int) -> np.ndarray:
    """Return the number of sign changes in each of the `length` rows of Sylvester's matrix."""
    sequencies = np.zeros(1, np.int64)
    while len(sequencies) < length:
        parity = sequencies & 1
        sequencies = np.concatenate([2 * sequencies + parity, 2 * sequencies + 1 - parity])
    return sequencies


def _compute_paley_ranks(length: int) -> np.ndarray:
    """Return each row's position in dyadic order, which is the Gray code of its sequency."""
    sequencies = compute_sequencies(length)
    return sequencies ^ (sequencies >> 1)


_SORT_KEYS: dict[HadamardOrder, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "zigzag": lambda u, v, n: (u + v) * n + np.where((u + v) & 1, u, v),
    "natural": lambda u, v, n: np.arange(n),
    "sequency": lambda u, v, n: compute_sequencies(n),
    "walsh": lambda u, v, n: u * n + v,
    "dyadic": lambda u, v, n: _compute_paley_ranks(n),
    "diagonal": lambda u, v, n: (u + v) * n + v,
    "cake": lambda u, v, n: (u + 1) * (v + 1),
    "cake-sequency": lambda u, v, n: (u + 1) * (v + 1) * n + v,
    "shells": lambda u, v, n: np.maximum(u, v) * n + u * v.size + v,
    "circular": lambda u, v, n: (u * u + v * v) * n + u * v.size + v,
    "xy": lambda u, v, n: (u * u + 4 * u * v + v * v) * n + u * v.size + v,
    "zigzag-transposed": lambda u, v, n: (u + v) * n + np.where((u + v) & 1, v, u),
    "diagonal-transposed": lambda u, v, n: (u + v) * n + u,
    "cake-walsh": lambda u, v, n: (u + 1) * (v + 1) * n + u,
}
"""Functions of u (height, 1), v (1, width) and the pixel count n. Ties go to natural order."""


def compute_order_indices(order: HadamardOrder, shape: tuple[int, int], count: int) -> np.ndarray:
    """Return the natural row indices of the first `count` patterns of `shape` in `order`."""
    u, v = np.ix_(*map(compute_sequencies, shape))
    return find_smallest_indices(_SORT_KEYS[order](u, v, math.prod(shape)).ravel(), count)


def convert_to_sequencies(
    row_indices: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return (u, v) of the patterns of `shape` at the natural `row_indices`."""
    vertical, horizontal = np.divmod(row_indices, shape[1])
    return compute_sequencies(shape[0])[vertical], compute_sequencies(shape[1])[horizontal]


def convert_walsh_indices(walsh_indices: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the natural row index for each 2-D Walsh index u * width + v."""
    u, v = np.divmod(walsh_indices, shape[1])
    vertical, horizontal = (compute_sequencies(size).argsort() for size in shape)
    return vertical[u] * shape[1] + horizontal[v]
