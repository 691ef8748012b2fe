"""A user's own order of Hadamard patterns, in the forms that acquisition software saves."""

import math
from os import PathLike
from typing import Literal, get_args

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.arrays import ArraySource, read_array
from dmpcs.operators.hadamard_orders import convert_walsh_indices

OrderForm = Literal["rows0", "rows1", "walsh0", "walsh1"]
"""Natural rows or 2-D Walsh indices, with an index base of 0 or 1."""
ORDER_FORMS: tuple[OrderForm, ...] = get_args(OrderForm)


def split_order_form(source: ArraySource) -> tuple[OrderForm | None, ArraySource]:
    """Split `FORM:FILE`. The form is None if `source` has no such prefix."""
    if isinstance(source, str | PathLike):
        for form in ORDER_FORMS:
            if str(source).startswith(f"{form}:"):
                return form, str(source).removeprefix(f"{form}:")
    return None, source


def read_order(source: ArraySource) -> np.ndarray:
    """Return a list of indices, (pattern, 2) index pairs or a 2-D map of ranks."""
    order = np.squeeze(read_array(source, "pattern indices", keep_counters=True))
    if order.ndim == 2 and order.shape[1] == 2 and len(order) > 2:
        is_counter = (np.diff(order[:, 0]) == 1).all()
        return order[:, 1] if is_counter else order
    return np.atleast_1d(order)


def _sort_rank_map(ranks: np.ndarray) -> np.ndarray:
    """Return flat indices by increasing rank, or by decreasing significance if (0, 0) has most."""
    values = ranks.ravel().astype(np.float64)
    if values[0] == values.max():
        return np.argsort(-values, kind="stable")
    indices = np.argsort(values, kind="stable")
    is_unmeasured = values[indices] == values.min()  # A filler value, unless it is unique.
    return indices[~is_unmeasured] if is_unmeasured.sum() > 1 else indices


def _flatten_order(order: np.ndarray, shape: tuple[int, int], base: int) -> np.ndarray | None:
    """Return zero-based flat indices into `shape`, or None if one is out of range."""
    if order.shape == shape:
        return None if base else _sort_rank_map(order)
    indices = order.astype(np.int64) - base
    if (indices < 0).any() or (indices >= (shape if order.ndim == 2 else math.prod(shape))).any():
        return None
    return indices @ (shape[1], 1) if order.ndim == 2 else indices


def convert_order(
    order: np.ndarray, shape: tuple[int, int], form: OrderForm | None = None
) -> dict[OrderForm, np.ndarray]:
    """Return the zero-based natural row indices under each form in which `order` is valid.

    `shape` is a pattern's. Only `form` is tried if it is given. The first entry is the default:
    natural rows for a list and Walsh indices otherwise, from 0 unless that is out of range.
    """
    is_list = order.ndim == 1 or (order.ndim == 2 and order.shape[1] == 2)
    if order.shape != shape and not (is_list and (order == order // 1).all()):
        raise DmpcsError(
            f"order is {order.dtype} with shape {order.shape}, expected a list of integers,"
            f" (u, v) pairs, or a map of ranks with shape {shape}"
        )
    forms = ORDER_FORMS if order.ndim == 1 else (*ORDER_FORMS[2:], *ORDER_FORMS[:2])
    conversions = {}
    for name in [form] if form else forms:
        if (indices := _flatten_order(order, shape, int(name[-1]))) is not None:
            is_walsh = name.startswith("walsh")
            rows = convert_walsh_indices(indices, shape) if is_walsh else indices
            conversions[name] = rows.astype(np.int32)
    if not conversions:
        raise DmpcsError(
            f"order has indices from {order.min():g} to {order.max():g}, expected indices"
            f" {f'of the form {form} ' if form else ''}into patterns of {shape[0]}x{shape[1]}"
        )
    return conversions
