"""Reading one numeric array from any of the file formats that labs use."""

import zipfile
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.io.images import INPUT_SUFFIXES as IMAGE_SUFFIXES
from dmpcs.io.npz import check_values, member_shape, read_member
from dmpcs.io.sparse_matrices import convert_to_dense, is_sparse, validate_sparse_matrix
from dmpcs.io.stored_arrays import StoredArray, read_selected_array
from dmpcs.io.tables.delimited_text import split_text
from dmpcs.io.tables.spreadsheets import read_worksheet
from dmpcs.io.tables.values import convert_table

ArraySource = ArrayLike | str | PathLike[str]

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lvm", ".asc")
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", *_HDF5_SUFFIXES, *_WORKBOOK_SUFFIXES, *_TEXT_SUFFIXES)
"""The suffixes that identify an array file. `read_array` reads any other suffix as text."""


def split_source(source: str | PathLike[str]) -> tuple[Path, str | None]:
    """Split `FILE` or `FILE:NAME`. Both may contain colons: the longest existing file is used."""
    if not Path(source).exists():
        parts = str(source).split(":")
        for count in range(len(parts) - 1, 0, -1):
            if (path := Path(":".join(parts[:count]))).is_file():
                return path, ":".join(parts[count:])
    return Path(source), None


def _read_npy(path: Path, name: str | None) -> np.ndarray:
    if name:
        raise DmpcsError(f"an .npy file contains one unnamed array: omit ':{name}'")
    array = np.load(path, mmap_mode="r")
    check_values(array.shape)
    return np.array(array)


def _read_npz(path: Path, name: str | None) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        keys = [key.removesuffix(".npy") for key in archive.namelist() if key.endswith(".npy")]
        if not name and {"format", "shape", "data"} <= set(keys):
            from scipy.sparse import load_npz

            return load_npz(path)
        arrays = {
            key: StoredArray(member_shape(archive, key), partial(read_member, archive, key))
            for key in keys
        }
        return read_selected_array(arrays, name)


def _read_binary_file(path: Path, name: str | None) -> np.ndarray | None:
    """Return the array, or None if the file is a table. h5py and SciPy are slow to import."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _read_npy(path, name)
    if suffix == ".npz":
        return _read_npz(path, name)
    if suffix in _HDF5_SUFFIXES:
        from dmpcs.io.hdf5 import read_hdf5

        return read_hdf5(path, name)
    if suffix == ".mat":
        from dmpcs.io.matlab import is_ascii_file, read_matlab

        return None if is_ascii_file(path) else read_matlab(path, name)
    if suffix in (".xls", ".ods", *IMAGE_SUFFIXES):
        raise DmpcsError(
            f"{suffix} files are not supported, expected text, .xlsx, .npy, .npz, .mat, .h5"
            " or a directory of pattern images"
        )
    return None


def _validate_array(
    array: Any, allow_missing: bool, allow_complex: bool, keep_sparse: bool = False
) -> np.ndarray:
    if keep_sparse and is_sparse(array):
        matrix = validate_sparse_matrix(array)
        _validate_array(np.append(matrix.data, False), allow_missing, allow_complex)
        return matrix
    array = convert_to_dense(array)
    if array.dtype.kind == "c" and not allow_complex:
        raise DmpcsError("the array is complex, expected real values")
    if array.dtype.kind not in "biufc" or not array.size:
        raise DmpcsError(
            f"the array has dtype {array.dtype} and shape {array.shape}, expected numbers"
        )
    is_invalid = np.isinf(array) if allow_missing else ~np.isfinite(array)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise DmpcsError(
            f"element {index + 1} is {'NaN' if np.isnan(array.flat[index]) else 'infinite'},"
            " expected a finite value"
        )
    return array


def read_array(
    source: ArraySource,
    description: str,
    two_columns: bool = False,
    *,
    allow_missing: bool = False,
    allow_complex: bool = False,
    keep_counters: bool = False,
    keep_sparse: bool = False,
) -> np.ndarray:
    """Read and validate a numeric array. By default its values are real and finite.

    Args:
        source: `FILE`, `FILE:NAME`, a directory of pattern images, or an array.
        description: What the values are, such as "measurements", for error messages.
        two_columns: Whether two columns are expected, which resolves text such as `12,34`.
        allow_missing: Return NaN and empty cells as NaN, each at its own index.
        allow_complex: Accept complex values.
        keep_counters: Keep a table's increasing columns, which may be coordinates.
        keep_sparse: Return a sparse matrix as SciPy's, not as a dense array.

    Returns:
        The array in its stored shape, (row, column) for a table, or (pattern, height, width)
        for a directory.
    """
    if not isinstance(source, str | PathLike):
        with wrap_read_errors(Path(description), "an array"):
            return _validate_array(source, allow_missing, allow_complex, keep_sparse)
    path, name = split_source(source)
    if path.is_dir():
        from dmpcs.io.pattern_images import read_pattern_images

        return read_pattern_images(path)
    with wrap_read_errors(path, f"a file of {description}"):
        if (array := _read_binary_file(path, name)) is None:
            if path.suffix.lower() in _WORKBOOK_SUFFIXES:
                table, name = read_worksheet(path, name)
            else:
                table = split_text(path.read_bytes(), two_columns or name == "2")
            array = convert_table(
                table,
                name,
                two_columns=two_columns,
                allow_missing=allow_missing,
                keep_counters=keep_counters,
            )
        return _validate_array(array, allow_missing, allow_complex, keep_sparse)
