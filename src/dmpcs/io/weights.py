"""Weights files: float16 safetensors with a description and a checksum."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.models.registry import Model, ModelRole, get_role
from dmpcs.models.unet import UNetConfig
from dmpcs.models.unfolded import UnfoldedNetwork
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser

Calibration = dict[str, tuple[float, ...]]
"""For each solver variant, the regression weights behind `estimated_psnr`."""

FORMAT_VERSION = "1"
_MODEL_TYPES: dict[str, type[Model]] = {
    "dmpcs-prior": WienerResidualDenoiser,
    "dmpcs-unfolded": UnfoldedNetwork,
    "dmpcs-general": GeneralUnfoldedNetwork,
}
# The name in a file of each module attribute that differs from it.
_STORED_NAMES = {
    "denoiser": "prior",
    "initial_denoiser": "first",
    "correction_blocks": "light",
    "analysis": "analyse",
    "synthesis": "synthesise",
    "recurrence": "carry",
    "map_encoder": "clues",
    "energy_encoder": "levels",
    "head": "tail",
}


@dataclass(frozen=True)
class LoadedModel:
    """A model and the metadata of its file."""

    path: Path
    model: Model
    recipe: dict[str, Any]
    checksum: str
    calibration: Calibration
    is_joint: bool = False
    """Whether it is a general network whose denoiser was also trained as the gray prior."""

    @property
    def role(self) -> ModelRole:
        return get_role(self.model)

    @property
    def roles(self) -> tuple[ModelRole, ...]:
        """Every role that the file can serve."""
        return (self.role, "gray") if self.is_joint else (self.role,)


def export_state(module: nn.Module) -> dict[str, Tensor]:
    """Return the state of `module` under the keys that files use. The tensors share its memory."""
    return {
        ".".join(_STORED_NAMES.get(part, part) for part in key.split(".")): tensor
        for key, tensor in module.state_dict().items()
    }


def import_state(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Copy `tensors`, which have the keys and shapes of `export_state`, into `module`."""
    state = export_state(module)
    actual, expected = ({(k, t.shape) for k, t in d.items()} for d in (tensors, state))
    if mismatches := actual ^ expected:
        raise DmpcsError(f"tensor {min(mismatches)[0]!r} does not match the architecture")
    for key, tensor in state.items():
        tensor.copy_(tensors[key])


def _compute_checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def _validate_finite(tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise DmpcsError(f"tensor {name!r} has NaN or infinite values, expected finite ones")


def encode_weights(
    model: Model,
    recipe: dict[str, Any],
    calibration: Calibration | None = None,
    is_joint: bool = False,
) -> bytes:
    """Return the contents of a weights file for `model`, with the metadata of `LoadedModel`."""
    tensors = {key: value.cpu().half().contiguous() for key, value in export_state(model).items()}
    _validate_finite(tensors)
    metadata = {
        "format": next(name for name, type_ in _MODEL_TYPES.items() if type(model) is type_),
        "version": FORMAT_VERSION,
        "architecture": msgspec.json.encode(model.config).decode(),
        "recipe": msgspec.json.encode(recipe).decode(),
        "sha256": _compute_checksum(tensors),
    }
    if isinstance(model, UnfoldedNetwork):
        metadata["steps"] = str(model.step_count)
    if is_joint:
        metadata["joint"] = "true"
    if calibration:
        metadata["calibration"] = msgspec.json.encode(calibration).decode()
    return safetensors.torch.save(tensors, metadata)


def _build_model(metadata: dict[str, str], tensors: dict[str, Tensor]) -> Model:
    config = msgspec.json.decode(metadata["architecture"], type=UNetConfig)
    step_count = int(metadata.get("steps", 0))
    value_count = sum(tensor.numel() for tensor in tensors.values())
    if sum(config.depths) + step_count > len(tensors) or config.min_parameter_count > value_count:
        raise DmpcsError(f"architecture {config} is larger than its {value_count:,} weights")
    model_type: Any = _MODEL_TYPES[metadata["format"]]
    with torch.random.fork_rng(devices=[]):
        model = (
            model_type(config, step_count) if model_type is UnfoldedNetwork else model_type(config)
        )
    import_state(model, tensors)
    return model


def read_weights(path: Path) -> LoadedModel:
    """Read and validate the weights file at `path`, into a new model on the CPU."""
    with wrap_read_errors(path, "a dmpcs weights file"), safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if (name := metadata.get("format")) not in _MODEL_TYPES:
            raise DmpcsError(f"format is {name!r}, expected one of {', '.join(_MODEL_TYPES)}")
        if (version := metadata["version"]) != FORMAT_VERSION:
            raise DmpcsError(
                f"format version is {version}, expected {FORMAT_VERSION}: upgrade dmpcs"
            )
        tensors = {key: file.get_tensor(key) for key in list(file.keys())}
        if (checksum := _compute_checksum(tensors)) != metadata["sha256"]:
            raise DmpcsError(
                f"corrupt weights: checksum is {checksum[:12]}, expected {metadata['sha256'][:12]}"
            )
        _validate_finite(tensors)
        recipe = msgspec.json.decode(metadata["recipe"], type=dict[str, Any])
        calibration = msgspec.json.decode(metadata.get("calibration", "{}"), type=Calibration)
        model, is_joint = _build_model(metadata, tensors), metadata.get("joint") == "true"
        return LoadedModel(path, model, recipe, checksum, calibration, is_joint)


@lru_cache(maxsize=8)
def _load_frozen_model(
    path: Path, device: torch.device, _cache_key: tuple[int, ...]
) -> LoadedModel:
    loaded = read_weights(path)
    loaded.model.to(device).requires_grad_(False)
    return loaded


def load_weights(path: Path, device: torch.device) -> LoadedModel:
    """Return the frozen model at `path` on `device`. A file is read again only if it changes."""
    with wrap_read_errors(path, "a dmpcs weights file"):
        status = path.stat()
    cache_key = status.st_ino, status.st_mtime_ns, status.st_size
    return _load_frozen_model(path.absolute(), device, cache_key)
