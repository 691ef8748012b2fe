"""SciPy's sparse matrices as input. SciPy is slow to import, so it is used only through them."""

from typing import Any

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.npz import check_values

_MAX_AXIS_LENGTH = 1 << 28


def is_sparse(array: Any) -> bool:
    """Return whether `array` is a SciPy sparse matrix or array."""
    return hasattr(array, "tocsr")


def validate_sparse_matrix(matrix: Any) -> Any:
    """Return the sparse `matrix` in compressed form, if its size and indices are valid."""
    if matrix.ndim != 2 or max(matrix.shape) > _MAX_AXIS_LENGTH:
        raise DmpcsError(
            f"sparse matrix has shape {matrix.shape}, expected two axes of at most"
            f" {_MAX_AXIS_LENGTH:,}"
        )
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    matrix.check_format()  # SciPy would write out of bounds for a corrupt index.
    return matrix


def convert_to_dense(array: Any) -> np.ndarray:
    """Return `array`, which may be sparse, as a NumPy array."""
    if not is_sparse(array):
        return np.asarray(array)
    check_values(array.shape)
    return validate_sparse_matrix(array).toarray()
