"""Applying a network to a large image in tiles, which bounds its memory."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor

_MAX_TILE_SIZE = 640


def pad_symmetric(x: Tensor, size: Sequence[int]) -> Tensor:
    """Extend (batch, height, width, ...) to `size` with the DCT's symmetry, from any size."""
    for axis, target_length in enumerate(size, 1):
        if (length := x.shape[axis]) < target_length:
            index = torch.arange(target_length, device=x.device) % (2 * length)
            x = x.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
    return x


def _split_axis(length: int, multiple: int) -> list[tuple[slice, slice]]:
    """Return equal tiles of an axis, each without and with its margins."""
    size = multiple * math.ceil(length / math.ceil(length / _MAX_TILE_SIZE) / multiple)
    return [
        (
            slice(start, min(start + size, length)),
            slice(max(start - multiple, 0), min(start + size + multiple, length)),
        )
        for start in range(0, length, size)
    ]


def _crop_region(x: Tensor, spans: Sequence[slice], origins: Sequence[int], stride: int) -> Tensor:
    """Return the part of `x` that the image's `spans` cover, where `x` starts at `origins`."""
    for axis, (span, origin) in enumerate(zip(spans, origins, strict=True), 1):
        x = x.narrow(axis, (span.start - origin) // stride, (span.stop - span.start) // stride)
    return x


def apply_tiled(
    network: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], multiple: int
) -> Sequence[Tensor]:
    """Apply `network` to (batch, height, width, ...) `inputs`, with margins of `multiple` pixels.

    Outputs and further inputs may be coarser than the first input by an integer factor. Such
    outputs are hidden features, and a tiled image stores them in bfloat16 to save memory.
    """
    batch_size, height, width = inputs[0].shape[:3]
    if max(height, width) <= _MAX_TILE_SIZE:
        return network(*inputs)
    outputs: list[Tensor] = []
    for rows, columns in product(_split_axis(height, multiple), _split_axis(width, multiple)):
        inner, outer = zip(rows, columns, strict=True)
        tiles = [_crop_region(x, outer, (0, 0), height // x.shape[1]) for x in inputs]
        for index, tile_output in enumerate(network(*tiles)):
            stride = tiles[0].shape[1] // tile_output.shape[1]
            if index == len(outputs):
                shape = batch_size, height // stride, width // stride, *tile_output.shape[3:]
                dtype = tile_output.dtype if stride == 1 else torch.bfloat16
                outputs.append(tile_output.new_empty(shape, dtype=dtype))
            interior = _crop_region(tile_output, inner, [span.start for span in outer], stride)
            _crop_region(outputs[index], inner, (0, 0), stride).copy_(interior)
    return outputs
