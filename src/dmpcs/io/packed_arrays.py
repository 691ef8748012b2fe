"""Storing a large matrix of two values with one bit per entry."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from dmpcs.errors import DmpcsError

_MIN_PACKED_SIZE = 1 << 20


class BitPacking(msgspec.Struct, forbid_unknown_fields=True):
    """How to restore a matrix from `numpy.packbits` of its rows."""

    columns: Annotated[int, msgspec.Meta(ge=1)]
    levels: tuple[float, float]
    """The values of the bits 0 and 1."""
    dtype: Literal["int8", "uint8", "float32"]


def pack_matrix(array: np.ndarray) -> tuple[np.ndarray, BitPacking] | None:
    """Return the bits of `array` and their description, or None unless it is large and binary."""
    if array.ndim != 2 or array.size < _MIN_PACKED_SIZE or array.dtype.char not in "bBf":
        return None
    low, high = array.min(), array.max()
    is_high = array == high
    if np.count_nonzero(is_high) + np.count_nonzero(array == low) != array.size:
        return None
    dtype: Any = array.dtype.name
    packing = BitPacking(array.shape[1], (float(low), float(high)), dtype)
    return np.packbits(is_high, 1), packing


def unpack_matrix(bits: np.ndarray, packing: BitPacking) -> np.ndarray:
    """Invert `pack_matrix`."""
    byte_count = -(-packing.columns // 8)
    if bits.dtype != np.uint8 or bits.shape[1:] != (byte_count,):
        raise DmpcsError(
            f"operator is {bits.dtype} with shape {bits.shape}, expected rows of {byte_count} bytes"
        )
    levels = np.array(packing.levels).astype(packing.dtype)
    return np.where(np.unpackbits(bits, 1, packing.columns).view(bool), levels[1:], levels[:1])
