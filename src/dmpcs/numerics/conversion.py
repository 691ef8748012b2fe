"""Accepting tensors wherever the interface accepts arrays."""

import numpy as np
import torch
from numpy.typing import ArrayLike


def convert_to_numpy(values: ArrayLike | torch.Tensor) -> np.ndarray:
    """Return `values` as an array. A tensor may be on any device, require grad, or be bfloat16."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    is_low_precision = values.is_floating_point() and values.itemsize < 4
    return (values.float() if is_low_precision else values).numpy(force=True)
