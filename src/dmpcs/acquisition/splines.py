"""Smooth functions of the pattern index, which model an offset and its drift."""

from functools import lru_cache

import torch
from torch import Tensor

BASIS_SIZES = (0, 1, 2, 4, 7, 11, 19, 35)
"""Nothing, a constant, a line, and cubic splines on 1 to 32 intervals. Each spans the previous."""


@lru_cache(maxsize=2)
def build_spline_basis(pattern_count: int, block_count: int, size: int) -> Tensor:
    """Return `size` uniform B-splines as (size, block_count * pattern_count). They sum to 1."""
    time = torch.linspace(0, 1, pattern_count, dtype=torch.float64)
    if size < 4:
        splines = torch.stack([1 - time, time] if size == 2 else [time**0])[:size]
    else:
        position = time * (size - 3)
        indices = position.long().clamp(max=size - 4) + torch.arange(4)[:, None]
        distance = (position + 1 - indices).abs()
        values = ((2 - distance) ** 3 - 4 * (1 - distance).relu() ** 3) / 6
        splines = time.new_zeros(size, pattern_count).scatter_(0, indices, values)
    return splines.expand(block_count, -1, -1).transpose(0, 1).flatten(1)
