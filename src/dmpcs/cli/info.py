"""`dmpcs info`."""

import zipfile
from pathlib import Path
from typing import Annotated

from typer import Argument

from dmpcs.cli.console import print_status


def _read_measurement_metadata(path: Path) -> dict[str, object]:
    from dmpcs.image import format_shape
    from dmpcs.io.measurements import read_format_version
    from dmpcs.measurement import load

    measurement = load(path)
    operator = measurement.operator
    metadata: dict[str, object] = {
        "kind": f"measurement, format version {read_format_version(path)}",
        "image": f"{format_shape(measurement.shape)}, {measurement.bits}-bit",
        "operator": operator.kind,
        "measurements": operator.measurement_count,
        "rate": f"{operator.sampling_rate:.4g}",
        "noise": "unknown" if measurement.noise is None else f"{measurement.noise:g}",
    }
    metadata |= operator.describe_parameters()
    if measurement.own_units:
        metadata["units"] = "the detector's"
    metadata["corrections"] = "; ".join(measurement.corrections) or None
    if measurement.raw is not None:
        metadata["raw values"] = "x".join(map(str, measurement.raw.shape))
    return {name: value for name, value in metadata.items() if value is not None}


def _read_weights_metadata(path: Path) -> dict[str, object]:
    from dmpcs.io.weights import FORMAT_VERSION, read_weights
    from dmpcs.models.registry import ROLE_DESCRIPTIONS

    weights = read_weights(path)
    architecture = weights.model.config
    roles = " and ".join(ROLE_DESCRIPTIONS[role] for role in weights.roles)
    return {
        "kind": f"{roles} weights, format version {FORMAT_VERSION}",
        "architecture": f"widths {architecture.widths}, depths {architecture.depths}",
        "parameters": f"{sum(tensor.numel() for tensor in weights.model.parameters()):,}",
        "checksum": f"sha256 {weights.checksum} (verified)",
    } | {f"recipe {name}": value for name, value in weights.recipe.items() if value is not None}


def info(file: Annotated[Path, Argument(help="A measurement or weights file.")]) -> None:
    """Validate and describe a measurement or weights file.

    Example: dmpcs info y.npz
    """
    is_measurement = file.suffix.lower() == ".npz" or zipfile.is_zipfile(file)
    metadata = _read_measurement_metadata(file) if is_measurement else _read_weights_metadata(file)
    for name, value in metadata.items():
        print_status(f"{name}: {value}")
