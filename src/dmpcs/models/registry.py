"""The roles that models play, and the bundled weights for each."""

from pathlib import Path
from typing import Literal

from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.models.unfolded import UnfoldedNetwork
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser

ModelRole = Literal["gray", "color", "unfolded", "general"]

ROLE_DESCRIPTIONS: dict[ModelRole, str] = {
    "gray": "gray prior",
    "color": "color prior",
    "unfolded": "unfolded network",
    "general": "general network",
}

_PACKAGE_ROOT = Path(__file__).parents[1]
# A wheel has the directory inside the package; a checkout has it at the top level.
_WEIGHTS_PARENT = (
    _PACKAGE_ROOT if (_PACKAGE_ROOT / "weights").is_dir() else _PACKAGE_ROOT.parents[1]
)
_WEIGHTS_DIRECTORY = _WEIGHTS_PARENT / "weights"

BUNDLED_WEIGHTS: dict[ModelRole, Path] = {
    "gray": _WEIGHTS_DIRECTORY / "prior.safetensors",
    "color": _WEIGHTS_DIRECTORY / "colour.safetensors",
    "unfolded": _WEIGHTS_DIRECTORY / "unfolded.safetensors",
    "general": _WEIGHTS_DIRECTORY / "general.safetensors",
}
NOISE_REGRESSION_WEIGHTS = _WEIGHTS_DIRECTORY / "regression" / "noise.safetensors"
UNCERTAINTY_REGRESSION_WEIGHTS = _WEIGHTS_DIRECTORY / "regression" / "uncertainty.safetensors"

Model = WienerResidualDenoiser | UnfoldedNetwork | GeneralUnfoldedNetwork


def get_role(model: Model) -> ModelRole:
    """Return the role of `model`."""
    if isinstance(model, WienerResidualDenoiser):
        return "color" if model.config.is_chroma else "gray"
    return "unfolded" if isinstance(model, UnfoldedNetwork) else "general"


def get_denoiser(model: Model) -> WienerResidualDenoiser:
    """Return `model` if it is a denoiser, and otherwise the denoiser inside it."""
    return model if isinstance(model, WienerResidualDenoiser) else model.denoiser
