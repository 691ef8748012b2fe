"""Device selection, network precision and memory allocation."""

import ctypes
import os
import platform
from functools import cache

import torch

from dmpcs.errors import DmpcsError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEVICE_NAMES = ("auto", "cpu", "cuda")


def select_device(name: str | torch.device) -> torch.device:
    """Return the device for `auto`, `cpu`, `cuda`, or an indexed GPU such as `cuda:1`.

    Under torchrun, each rank gets its own GPU, which becomes the process's current device.
    """
    device_type, _, index = str(name).partition(":")
    if device_type not in _DEVICE_NAMES or (index and not index.isdecimal()):
        raise DmpcsError(f"device is {name!r}, expected one of {', '.join(_DEVICE_NAMES)}")
    uses_cuda = device_type != "cpu" and torch.cuda.is_available()
    gpu_count = torch.cuda.device_count() if uses_cuda else 0
    if device_type != "cuda" and not gpu_count:
        return torch.device("cpu")
    if int(index or 0) >= gpu_count:
        raise DmpcsError(f"device is {name!r}, but torch finds {gpu_count} CUDA GPUs: use cpu")
    if not index and "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpu_count)
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether bfloat16 is native on `device`. Emulation is up to 70 times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def get_max_batch_pixels(device: torch.device) -> int:
    """Return the number of pixels to reconstruct in one batch on `device`."""
    return 1 << 22 if device.type == "cuda" else 1 << 16


def create_autocast_context(device: torch.device) -> torch.autocast:
    """Return the precision context for network layers. Transforms must stay outside it."""
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))


@cache
def configure_allocator() -> None:
    """Stop glibc from returning each layer's buffers to the system, which is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 36 << 20)  # Just above the size of a tile's buffers.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 29)
