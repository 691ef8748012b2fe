import zipfile
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image

from dmpcs import DmpcsError
from dmpcs.io.arrays import read_array

VALUES = np.random.default_rng(0).normal(0, 900, (20, 2)).round(2)


pytestmark = pytest.mark.usefixtures("working_directory")


def write_v73_value(group, name, value):
    """Store `value` as MATLAB does: a dict is a struct, a list a cell, a tuple a struct array."""

    def write_references(parent, key, elements):
        store = group.file.require_group("#refs#")
        references = [write_v73_value(store, str(len(store)), item).ref for item in elements]
        return parent.create_dataset(key, data=[references], dtype=h5py.ref_dtype)

    matlab_class = "double"
    if isinstance(value, dict):
        node, matlab_class = group.create_group(name), "struct"
        for field, member in value.items():
            write_v73_value(node, field, member)
    elif isinstance(value, tuple):
        node, matlab_class = group.create_group(name), "struct"
        for field in value[0]:
            write_references(node, field, [element[field] for element in value])
    elif isinstance(value, list):
        node, matlab_class = write_references(group, name, value), "cell"
    elif isinstance(value, str):
        node, matlab_class = group.create_dataset(name, data=np.uint16([*value.encode()])), "char"
    elif scipy.sparse.issparse(value):
        node = group.create_group(name)
        node.update(data=value.data, ir=np.uint64(value.indices), jc=np.uint64(value.indptr))
        node.attrs["MATLAB_sparse"] = value.shape[0]
    elif np.iscomplexobj(value):
        fields = np.rec.fromarrays([value.real.T, value.imag.T], names="real,imag")
        node = group.create_dataset(name, data=fields)
    else:
        node = group.create_dataset(name, data=np.asarray(value).T)
    node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return node


def save_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_v73_value(file, name, value)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save_v7(path, **variables):
    def convert(value):
        if isinstance(value, list):
            return np.fromiter(value, object)
        if isinstance(value, tuple):
            return np.array([(*item.values(),) for item in value], [(k, object) for k in value[0]])
        return value

    converted = {name: convert(value) for name, value in variables.items()}
    scipy.io.savemat(path, converted, do_compression=True)


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = [
    ("a.npz", np.savez),
    ("a.mat", lambda path, **arrays: scipy.io.savemat(path, arrays, format="4")),
    ("a.mat", save_v7),
    ("a.mat", save_v73),
    ("a.h5", save_hdf5),
]


@pytest.mark.parametrize(("name", "save"), SAVERS)
def test_only_array_is_selected_and_several_are_listed(name, save):
    save(name, y=VALUES, gain=2.0)
    np.testing.assert_array_equal(read_array(name, "measurements"), VALUES)
    save(name, y=VALUES, phi=np.eye(3))
    np.testing.assert_array_equal(read_array(f"{name}:y", "measurements"), VALUES)
    for source in (name, f"{name}:other"):
        with pytest.raises(DmpcsError, match=r"FILE:NAME.*y \(20x2\)"):
            read_array(source, "measurements")


def test_wrong_declared_size_is_rejected_before_reading():
    np.lib.format.write_array_header_1_0(
        header := BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    )
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(DmpcsError, match="declares"):
        read_array("a.npz", "measurements")
    scipy.io.savemat("v5.mat", {"y": np.zeros((3, 5))})
    sizes = (np.int32(shape).tobytes() for shape in [(3, 5), (30000, 30000)])
    Path("v5.mat").write_bytes(Path("v5.mat").read_bytes().replace(*sizes))
    with pytest.raises(DmpcsError, match="declares"):
        read_array("v5.mat", "measurements")
    save_v73("a.mat")
    with h5py.File("a.mat", "r+") as file:
        file.create_dataset("y", (10**9,), "f8", chunks=(1000,))[0] = 1
    with pytest.raises(DmpcsError, match="declares"):
        read_array("a.mat", "measurements")


@pytest.mark.parametrize(("name", "save"), SAVERS)
def test_complex_and_nan_values_require_their_keywords(name, save):
    for value, keyword, message in [
        (1j, "allow_complex", "complex"),
        (np.nan, "allow_missing", "NaN"),
    ]:
        expected = np.where(VALUES > 0, VALUES, value)
        save(name, y=expected)
        np.testing.assert_array_equal(read_array(name, "y", **{keyword: True}), expected)
        with pytest.raises(DmpcsError, match=message):
            read_array(name, "y")


@pytest.mark.parametrize("save", [save_v7, save_v73])
def test_matlab_structs_cells_and_sparse_matrices(save):
    sparse = scipy.sparse.csc_array(([2.0], ([700], [3])), (1000, 2000))
    save(
        "a.mat",
        run={"y": VALUES, "note": "text", "setup": {"A": sparse}},
        frames=[VALUES, 2 * VALUES],
        runs=({"y": 3 * VALUES}, {"y": 4 * VALUES}),
        A=sparse,
    )
    expected_arrays = {
        "run.y": VALUES,
        "frames{2}": 2 * VALUES,
        "frames": [VALUES, 2 * VALUES],
        "runs(2).y": 4 * VALUES,
        "run.setup.A": sparse.toarray(),
        "A": sparse.toarray(),
    }
    for name, expected in expected_arrays.items():
        assert np.array_equal(read_array(f"a.mat:{name}", "y"), expected), name
    with pytest.raises(DmpcsError, match=r"no numeric array 'run.note'.*run.y \(20x2\)"):
        read_array("a.mat:run.note", "y")
    save("a.mat", y=VALUES, settings={"size": np.array([[32, 32]])})
    np.testing.assert_array_equal(read_array("a.mat", "y"), VALUES)


def test_v7_file_with_object_is_read():
    def encode_element(data_type, data):
        return np.uint32([data_type, len(data)]).tobytes() + data + bytes(-len(data) % 8)

    scipy.io.savemat(reference := BytesIO(), {"x": np.uint32([[1, 2]])})
    opaque_flags = encode_element(6, np.uint32([17, 0]).tobytes())
    names = b"".join(encode_element(1, name) for name in (b"start", b"MCOS", b"datetime"))
    save_v7("a.mat", y=VALUES)
    with Path("a.mat").open("ab") as file:
        file.write(encode_element(14, opaque_flags + names + reference.getvalue()[128:]))
    np.testing.assert_array_equal(read_array("a.mat", "y"), VALUES)


def test_v73_empty_arrays_and_objects_are_not_numeric_data():
    save_v73("a.mat", y=VALUES, empty=np.uint64([0, 3]), label=np.uint32([1, 2, 1, 1, 1, 1]))
    with h5py.File("a.mat", "r+") as file:
        file["empty"].attrs["MATLAB_empty"] = np.uint8(1)
        file["label"].attrs["MATLAB_class"] = np.bytes_("string")
    np.testing.assert_array_equal(read_array("a.mat", "y"), VALUES)
    for name in ("empty", "label"):
        with pytest.raises(DmpcsError, match="no numeric array"):
            read_array(f"a.mat:{name}", "y")


def test_matlab_ascii_file_is_read_as_table():
    np.savetxt("a.mat", VALUES, "%16.7e", "")
    np.testing.assert_array_equal(read_array("a.mat", "y"), VALUES)


def test_hdf5_dataset_is_selected_by_path_or_link():
    save_hdf5("a.h5", **{"scan/y": VALUES, "latest": h5py.SoftLink("/scan/y"), "note": "text"})
    for source in ("a.h5", "a.h5:scan/y", "a.h5:/scan/y", "a.h5:latest"):
        np.testing.assert_array_equal(read_array(source, "y"), VALUES)
    with pytest.raises(DmpcsError, match=r"from scan/y \(20x2\)"):
        read_array("a.h5:scan", "y")


def test_pattern_directory_is_stacked_in_natural_order():
    patterns = np.random.default_rng(0).random((12, 4, 6)) < 0.5
    Path("patterns").mkdir()
    Path("patterns/notes.txt").touch()
    for number, pattern in enumerate(patterns, 1):
        Image.fromarray(pattern).save(f"patterns/mask{number}.bmp")
    np.testing.assert_array_equal(read_array("patterns", "patterns"), patterns)
    for name, message in [("z.bmp", "z.bmp is 5x4 gray, expected 6x4"), ("z.png", "one format")]:
        Image.new("L", (5, 4)).save(f"patterns/{name}")
        with pytest.raises(DmpcsError, match=message):
            read_array("patterns", "patterns")
