"""The measurement file format. docs/formats.md is the specification."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from dmpcs.image import BitDepth
from dmpcs.io.discovery import find_files
from dmpcs.io.npz import FormatHeader, encode_archive, read_description, read_member
from dmpcs.operators.channels import ChannelType
from dmpcs.operators.factory import StoredOperatorSpec

FORMAT_VERSION = 4
_READABLE_VERSIONS = (1, 2, 3, 4)  # Each version only adds fields to the previous one.
_FORMAT = "dmpcs-measurement"
_MAX_HEADER_BYTES = 1 << 12


class _MeasurementMetadata(FormatHeader, forbid_unknown_fields=True):
    """The fields of a `Measurement`, except its arrays."""

    operator: StoredOperatorSpec
    noise: float | None
    bits: BitDepth
    own_units: bool = False
    channel_type: ChannelType | None = None
    noise_scale: float = 1.0
    corrections: tuple[str, ...] = ()
    wavelengths: tuple[float, ...] | None = None


def encode_measurement(y: np.ndarray, raw: np.ndarray | None, **fields: Any) -> bytes:
    """Return the contents of a file with `y`, `raw` and the other `fields` of a `Measurement`."""
    arrays = {"y": y} if raw is None else {"y": y, "raw": raw}
    return encode_archive(_MeasurementMetadata(_FORMAT, FORMAT_VERSION, **fields), **arrays)


def read_measurement_fields(path: Path) -> dict[str, Any]:
    """Return the fields of the `Measurement` in the file at `path`."""
    with zipfile.ZipFile(path) as archive:
        metadata = read_description(archive, _MeasurementMetadata, _FORMAT, _READABLE_VERSIONS)
        y = read_member(archive, "y", 16 * metadata.operator.measurement_count + _MAX_HEADER_BYTES)
        raw = read_member(archive, "raw") if "raw.npy" in archive.namelist() else None
    fields = structs.asdict(metadata)
    del fields["format"], fields["version"]
    return fields | {"y": y, "raw": raw}


def read_format_version(path: Path) -> int:
    """Return the format version of the valid measurement file at `path`."""
    with zipfile.ZipFile(path) as archive:
        return read_description(archive, FormatHeader, _FORMAT, _READABLE_VERSIONS).version


def find_measurements(directory: Path) -> list[Path]:
    """Return the measurement files in `directory` and its subdirectories."""
    return find_files(directory, [".npz"], "measurements (images need --rate)")
