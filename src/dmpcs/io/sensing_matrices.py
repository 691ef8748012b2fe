"""Converting a user's array of patterns to a sensing matrix."""

import math
from typing import Any

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.sparse_matrices import convert_to_dense, is_sparse
from dmpcs.operators.dense import ExplicitMatrixSpec
from dmpcs.operators.sparse import ENTRY_DTYPE, SparseMatrixSpec

_MIN_SPARSE_SIZE, _MAX_SPARSE_DENSITY = 1 << 20, 1 / 32


def reshape_patterns(
    array: Any, pattern_shape: tuple[int, int], is_column_major: bool
) -> np.ndarray:
    """Return (pattern, pixel) with row-major pixels, from MxN, NxM, MxHxW or HxWxM.

    `is_column_major` says that a flattened pattern is ordered by column. A sparse `array`
    stays sparse.
    """
    (height, width), shape = pattern_shape, array.shape
    pixel_count = height * width
    if array.ndim == 3 and pattern_shape in (shape[1:], shape[:2]):
        if shape[1:] == shape[:2]:
            raise DmpcsError(f"matrix has shape {shape}, which is MxHxW or HxWxM: save it as MxN")
        stack = array if shape[1:] == pattern_shape else np.moveaxis(array, 2, 0)
        # A stack's axes give the pixel order, unless each pattern was stored transposed.
        if is_column_major and height != width:
            raise DmpcsError(
                f"matrix has shape {shape}, but --layout column needs flattened or square patterns"
            )
        return (stack.transpose(0, 2, 1) if is_column_major else stack).reshape(-1, pixel_count)
    if array.ndim <= 2 and pixel_count in shape:
        rows = array.reshape(-1, pixel_count) if shape[-1] == pixel_count else array.T
        rows = rows.tocsr() if is_sparse(rows) else rows
        if is_column_major:
            return rows[:, np.arange(pixel_count).reshape(width, height).T.ravel()]
        return rows
    size = shape[1] if array.ndim == 3 else math.isqrt(shape[-1]) if shape else 0
    is_square = size**2 in (*shape, math.prod(shape[1:]))
    hint = f": for square blocks, use --block {size}" if is_square else ""
    raise DmpcsError(
        f"matrix has shape {shape}, expected patterns of {height} rows and {width} columns"
        f" ({pixel_count:,} pixels){hint}"
    )


def downcast_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return a copy of `matrix` with one byte per entry if that is exact, or else float32."""
    minimum, maximum = matrix.min(), matrix.max()
    for dtype in (np.int8, np.uint8):
        if np.iinfo(dtype).min <= minimum <= maximum <= np.iinfo(dtype).max:
            integers = matrix.astype(dtype, order="C")
            if matrix.dtype.kind != "f" or np.array_equal(integers, matrix):
                return integers
    with np.errstate(over="ignore"):
        return matrix.astype(np.float32, order="C")


def build_matrix_spec(matrix: Any, fields: dict[str, Any]) -> ExplicitMatrixSpec | SparseMatrixSpec:
    """Return the more compact spec of the dense or sparse (pattern, pixel) `matrix`.

    `fields` are those of a `SensingMatrixSpec`.
    """
    size = math.prod(matrix.shape)
    nonzero_count = matrix.count_nonzero() if is_sparse(matrix) else np.count_nonzero(matrix)
    if size < _MIN_SPARSE_SIZE or nonzero_count > _MAX_SPARSE_DENSITY * size:
        return ExplicitMatrixSpec(**fields, patterns=downcast_matrix(convert_to_dense(matrix)))
    from scipy.sparse import coo_array  # Slow to import.

    with np.errstate(over="ignore"):
        matrix = coo_array(matrix.astype(np.float32))
    matrix.sum_duplicates()
    entries = np.empty(matrix.nnz, ENTRY_DTYPE)
    entries["row"], entries["column"], entries["value"] = matrix.row, matrix.col, matrix.data
    return SparseMatrixSpec(**fields, entries=entries)
