"""Reading numeric arrays from MATLAB files, including those inside structs and cells.

Arrays are named in MATLAB's syntax, with linear indices from 1: `run.y`, `runs(2).y`, `data{3}`.
"""

import math
import re
import warnings
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from dmpcs.io.hdf5 import is_numeric_dataset, read_dataset
from dmpcs.io.npz import validate_declared_size
from dmpcs.io.sparse_matrices import convert_to_dense
from dmpcs.io.stored_arrays import StoredArray, read_selected_array

NamedArrays = Iterator[tuple[str, StoredArray]]

_NUMERIC_CLASS = re.compile(r"double|single|logical|sparse|u?int\d+")


def _load_variable(stream: BytesIO, name: str, element_count: int) -> Any:
    validate_declared_size(element_count, stream.getbuffer().nbytes)
    return scipy.io.loadmat(stream, variable_names=[name])[name]


def _iterate_loaded_arrays(name: str, value: Any) -> NamedArrays:
    """Yield the arrays in a value from `loadmat`. Objects have types other than `ndarray`."""
    if scipy.sparse.issparse(value) or (type(value) is np.ndarray and value.dtype.kind in "biufc"):
        yield name, StoredArray(value.shape, lambda: value, scipy.sparse.issparse(value))
    elif type(value) is np.ndarray and value.dtype.hasobject:
        for index, element in enumerate(value.ravel("F"), 1):
            if not value.dtype.names:
                yield from _iterate_loaded_arrays(f"{name}{{{index}}}", element)
            for field in value.dtype.names or ():
                prefix = name if value.size == 1 else f"{name}({index})"
                yield from _iterate_loaded_arrays(f"{prefix}.{field}", element[field])


def _iterate_v7_arrays(path: Path, is_version_4: bool) -> NamedArrays:
    """Yield the arrays of a file of version 7 or below."""
    with path.open("rb") as file:
        # `whosmat` fails on a whole file if one variable is an object, which SciPy names "None".
        streams = (
            [("all", BytesIO(file.read()))]
            if is_version_4
            else scipy.io.matlab.varmats_from_mat(file)
        )
    for stream in (stream for name, stream in streams if name not in ("None", "")):
        for name, shape, matlab_class in scipy.io.whosmat(stream):
            # A sparse matrix, which may be "logical", stores at least one index for each column.
            may_be_sparse = matlab_class in ("sparse", "logical")
            element_count = shape[-1] if may_be_sparse else math.prod(shape)
            if _NUMERIC_CLASS.fullmatch(matlab_class):
                read = partial(_load_variable, stream, name, element_count)
                yield name, StoredArray(shape, read, may_be_sparse)
            elif matlab_class in ("struct", "cell"):
                yield from _iterate_loaded_arrays(name, _load_variable(stream, name, element_count))


def _read_v73_sparse(group: h5py.Group, shape: tuple[int, int]) -> Any:
    if "data" not in group:
        return scipy.sparse.coo_array(shape)
    values, row_indices, column_starts = (read_dataset(group[key]) for key in ("data", "ir", "jc"))
    return scipy.sparse.csc_array((values, row_indices, column_starts), shape)


def _iterate_members(group: h5py.Group) -> Iterator[tuple[str, h5py.HLObject]]:
    for key in group:
        if not key.startswith("#") and isinstance(group.get(key, getlink=True), h5py.HardLink):
            yield key, group[key]


def _iterate_v73_arrays(name: str, node: h5py.HLObject, template: str = "") -> NamedArrays:
    """Yield the arrays below `node`. `template` names the elements of a struct array's field."""
    matlab_class = np.asarray(node.attrs.get("MATLAB_class", ""), str).item()
    if node.attrs.get("MATLAB_empty"):
        return  # Its data is its dimensions.
    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        yield name, StoredArray(shape, partial(_read_v73_sparse, node, shape), True)
    elif isinstance(node, h5py.Group):
        for field, member in _iterate_members(node) if matlab_class in ("struct", "") else ():
            yield from _iterate_v73_arrays(f"{name}.{field}", member, f"{name}(*).{field}")
    elif h5py.check_ref_dtype(node.dtype):
        template = f"{name}{{*}}" if matlab_class == "cell" else template
        for index, reference in enumerate(read_dataset(node).ravel(), 1):
            yield from _iterate_v73_arrays(template.replace("*", str(index)), node.file[reference])
    elif is_numeric_dataset(node) and _NUMERIC_CLASS.fullmatch(matlab_class or "double"):
        # MATLAB is column-major, so HDF5 lists its axes in reverse.
        yield name, StoredArray(node.shape[::-1], lambda: read_dataset(node).T)


def _read_named_array(named_arrays: NamedArrays, name: str | None) -> np.ndarray:
    arrays = {key: array for key, array in named_arrays if math.prod(array.shape)}
    sizes = {key: math.prod(array.shape) for key, array in arrays.items()}
    if name:
        # A cell of equally shaped arrays, such as patterns, is stacked along a new first axis.
        cell_name = re.compile(re.escape(name) + r"\{\d+\}")
        keys = list(filter(cell_name.fullmatch, arrays))
        shapes = {arrays[key].shape for key in keys}
        if len(shapes) == 1 and keys[-1] == f"{name}{{{len(keys)}}}":
            shape = (len(keys), *shapes.pop())
            arrays[name] = StoredArray(
                shape, lambda: np.stack([convert_to_dense(arrays[k].read()) for k in keys])
            )
    else:
        # One variable beside a struct of small settings needs no name.
        variables = [key for key, size in sizes.items() if key.isidentifier() and size > 1]
        if len(variables) == 1 and sum(sizes.values()) < 2 * sizes[variables[0]]:
            name = variables[0]
    return read_selected_array(arrays, name)


def is_ascii_file(path: Path) -> bool:
    """Return whether `path` is from `save -ascii`. Every binary version has a zero byte early."""
    with path.open("rb") as file:
        start = file.read(128)
    return b"\0" not in start and not start.startswith(b"MATLAB")


def read_matlab(path: Path, name: str | None) -> np.ndarray:
    """Read the array `name`, or the only one that has several elements, with MATLAB's axes."""
    major_version, _ = scipy.io.matlab.matfile_version(path)
    if major_version < 2:
        with warnings.catch_warnings(action="ignore"):
            return _read_named_array(_iterate_v7_arrays(path, major_version == 0), name)
    with h5py.File(path, "r") as file:
        members = _iterate_members(file)
        return _read_named_array(
            (entry for key, node in members for entry in _iterate_v73_arrays(key, node)), name
        )
