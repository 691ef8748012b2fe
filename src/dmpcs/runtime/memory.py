"""Rejecting a job that cannot fit in memory, before it starts."""

import math

import psutil
import torch

from dmpcs.errors import DmpcsError
from dmpcs.image import format_shape

_BYTES_PER_VALUE = 65  # Measured: the operator, the solver's state and the FFT's workspace.


def get_total_memory(device: torch.device) -> int:
    """Return the memory of `device` in bytes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def validate_memory(
    shape: tuple[int, ...], device: torch.device, network_bytes_per_pixel: int = 0
) -> None:
    """Raise `DmpcsError` if processing an image of `shape`, HxW or HxWxC, would exceed `device`."""
    required_bytes = _BYTES_PER_VALUE * math.prod(shape) + network_bytes_per_pixel * math.prod(
        shape[:2]
    )
    if required_bytes > (total_bytes := get_total_memory(device)):
        raise DmpcsError(
            f"an image of {format_shape(shape)} needs about {required_bytes / 1e9:.1f} GB, but"
            f" device {device} has {total_bytes / 1e9:.1f} GB: use a smaller image"
        )
