"""dmpcs's .npz files: a versioned JSON description, and the arrays that it refers to."""

import math
import zipfile
from io import BytesIO
from typing import Any, TypeVar

import msgspec
import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.packed_arrays import BitPacking, pack_matrix, unpack_matrix

MAX_ELEMENT_COUNT = 1 << 30
_MAX_DESCRIPTION_BYTES = 1 << 26
_MAX_COMPRESSION_RATIO = 1040  # The limit of deflate.


class FormatHeader(msgspec.Struct):
    """The fields that every version of every description has."""

    format: str
    version: int


HeaderT = TypeVar("HeaderT", bound=FormatHeader)


def check_values(shape: tuple[int, ...]) -> None:
    """Raise `DmpcsError` if an array of `shape` has more than `MAX_ELEMENT_COUNT` elements."""
    if math.prod(shape) > MAX_ELEMENT_COUNT:
        raise DmpcsError(f"array shape {shape} is over the limit of {MAX_ELEMENT_COUNT:,} values")


def validate_declared_size(
    declared_bytes: int, stored_bytes: int, max_ratio: int = _MAX_COMPRESSION_RATIO
) -> None:
    """Raise `DmpcsError` if `stored_bytes` cannot decompress to `declared_bytes`."""
    if declared_bytes > (max_bytes := max_ratio * stored_bytes):
        raise DmpcsError(
            f"corrupt array: header declares {declared_bytes} bytes, expected at most {max_bytes}"
        )


def _read_array_header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(f"{name}.npy") as file:
        npy = np.lib.format
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return shape, dtype


def member_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """Return the declared shape of the array `name`, or () if it is not numeric."""
    shape, dtype = _read_array_header(archive, name)
    return shape if dtype.kind in "biufc" else ()


def read_member(archive: zipfile.ZipFile, name: str, max_bytes: float = math.inf) -> np.ndarray:
    """Return the array `name`, after validating its declared size against `max_bytes`."""
    shape, dtype = _read_array_header(archive, name)
    declared_bytes, member = math.prod(shape) * dtype.itemsize, archive.getinfo(f"{name}.npy")
    if (byte_count := max(declared_bytes, member.file_size)) > max_bytes:
        raise DmpcsError(f"{name} has {byte_count:,} bytes, expected at most {max_bytes:,}")
    validate_declared_size(declared_bytes, member.file_size, 1)
    validate_declared_size(declared_bytes, member.compress_size)
    check_values(shape)
    with archive.open(member) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        file.read(1)  # The checksum is verified at the end of the member.
    return array


def encode_archive(description: FormatHeader, **arrays: np.ndarray) -> bytes:
    """Return an .npz of `description` and `arrays`. A spec's array is stored as `operator`."""

    def extract_array(array: np.ndarray) -> str | BitPacking:
        arrays["operator"], packing = pack_matrix(array) or (array, None)
        return packing or "operator"

    text, buffer = msgspec.json.encode(description, enc_hook=extract_array).decode(), BytesIO()
    members: dict[str, Any] = arrays | {"description": text}
    np.savez(buffer, **members)
    return buffer.getvalue()


def read_description(
    archive: zipfile.ZipFile,
    header_type: type[HeaderT],
    format_name: str,
    versions: tuple[int, ...],
) -> HeaderT:
    """Return the description as `header_type`, if it has `format_name` and one of `versions`."""
    file_kind = format_name.replace("-", " ")
    if "description.npy" not in archive.namelist():
        raise DmpcsError(f"it is not a {file_kind} file: the array 'description' is missing")
    text = read_member(archive, "description", _MAX_DESCRIPTION_BYTES).item()
    header = msgspec.json.decode(text, type=FormatHeader)
    if header.format != format_name:
        raise DmpcsError(f"it is not a {file_kind} file: its format is {header.format!r}")
    if header.version not in versions:
        raise DmpcsError(
            f"format version is {header.version}, expected at most {versions[-1]}: upgrade dmpcs"
        )

    def read_operator_array(_: type, reference: Any) -> np.ndarray:
        if isinstance(reference, str):
            return read_member(archive, reference)
        bits = read_member(archive, "operator", MAX_ELEMENT_COUNT // 4)
        return unpack_matrix(bits, msgspec.convert(reference, BitPacking))

    return msgspec.json.decode(text, type=header_type, dec_hook=read_operator_array)
