"""Reading numeric datasets from HDF5 files."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from dmpcs.io.npz import validate_declared_size
from dmpcs.io.stored_arrays import StoredArray, read_selected_array

_COMPLEX_FIELDS = ("real", "imag")  # As MATLAB writes them. h5py converts its own.


def is_numeric_dataset(node: object) -> bool:
    """Return whether `node` is a dataset of numbers that are stored in its own file."""
    return (
        isinstance(node, h5py.Dataset)
        and node.shape is not None
        and (node.dtype.kind in "biufc" or node.dtype.names == _COMPLEX_FIELDS)
        and not (node.external or node.is_virtual)
    )


def read_dataset(dataset: h5py.Dataset) -> np.ndarray:
    """Read a numeric dataset, after checking that its storage can contain the declared size."""
    validate_declared_size(dataset.nbytes, dataset.id.get_storage_size())
    array = np.asarray(dataset[()])
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def read_hdf5(path: Path, name: str | None) -> np.ndarray:
    """Read the dataset `name`, such as `group/y`, or the only one that has several elements."""
    arrays: dict[str, StoredArray] = {}

    def add_dataset(key: str, node: h5py.HLObject) -> None:
        if is_numeric_dataset(node) and node.file == file:
            arrays[key] = StoredArray(node.shape, partial(read_dataset, node))

    with h5py.File(path, "r") as file:
        if name:
            add_dataset(name, file.get(name))  # This follows links, which visititems omits.
        if not arrays:
            file.visititems(add_dataset)
        return read_selected_array(arrays, name)
