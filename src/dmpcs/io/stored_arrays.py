"""Selecting one of the named arrays of a container file before its data is read."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.npz import check_values

_MAX_LISTED_COUNT = 12


class StoredArray(NamedTuple):
    """The declared shape of a numeric array, and a function that reads it."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    may_be_sparse: bool = False
    """Whether `read` can return a SciPy sparse matrix, whose size `shape` does not give."""


def read_selected_array(arrays: Mapping[str, StoredArray], name: str | None) -> np.ndarray:
    """Read the array `name`, or without a name the only one that has several elements."""
    candidates = [key for key, array in arrays.items() if math.prod(array.shape) > 1]
    selected = name or (candidates[0] if len(candidates) == 1 else "")
    if selected not in arrays:
        if not candidates:
            raise DmpcsError("the file contains no numeric array")
        entries = [f"{key} ({'x'.join(map(str, arrays[key].shape))})" for key in candidates]
        if len(entries) > _MAX_LISTED_COUNT:
            entries[_MAX_LISTED_COUNT:] = ["..."]
        cause = f"no numeric array {name!r}" if name else "several arrays"
        raise DmpcsError(
            f"the file contains {cause}: select one with FILE:NAME, from {', '.join(entries)}"
        )
    if not arrays[selected].may_be_sparse:
        check_values(arrays[selected].shape)
    return arrays[selected].read()
