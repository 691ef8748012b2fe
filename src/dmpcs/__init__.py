"""Reconstruct images from compressive measurements by Diffusion Message Passing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dmpcs.errors import DmpcsError

if TYPE_CHECKING:
    from dmpcs.acquisition.importer import import_readings
    from dmpcs.denoiser import Denoiser
    from dmpcs.measurement import Measurement, load
    from dmpcs.operators.base import LinearOperator
    from dmpcs.operators.factory import build_operator
    from dmpcs.reconstruction import reconstruct
    from dmpcs.results import Result
    from dmpcs.sensing import sense

__all__ = [
    "Denoiser",
    "DmpcsError",
    "LinearOperator",
    "Measurement",
    "Result",
    "build_operator",
    "import_readings",
    "load",
    "reconstruct",
    "sense",
]
__version__ = "0.3.0"

# Imported on first use, so that the command line's help does not wait for torch.
_MODULES = {
    "Denoiser": "denoiser",
    "LinearOperator": "operators.base",
    "Measurement": "measurement",
    "Result": "results",
    "build_operator": "operators.factory",
    "import_readings": "acquisition.importer",
    "load": "measurement",
    "reconstruct": "reconstruction",
    "sense": "sensing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dmpcs' has no attribute {name!r}")
    from dmpcs.runtime.torch_state import isolate_torch_state

    with isolate_torch_state():  # Modules create constant tensors.
        return getattr(import_module(f"dmpcs.{_MODULES[name]}"), name)
