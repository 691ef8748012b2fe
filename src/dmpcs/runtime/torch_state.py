"""Isolation from the caller's global torch settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Run with torch's default settings, and restore the caller's on exit.

    Inference mode and autocast are off, and new tensors are float32 on the CPU. Gradient mode
    is unchanged. Tensors that are cached inside the context are valid under any later setting.
    """
    is_grad_enabled, default_dtype = torch.is_grad_enabled(), torch.get_default_dtype()
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(is_grad_enabled))
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if default_dtype != torch.float32:
            stack.callback(torch.set_default_dtype, default_dtype)
            torch.set_default_dtype(torch.float32)
        yield
