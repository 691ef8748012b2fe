"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, CVPR 2016).

It needs a quarter of the multiplications of a direct convolution, which is faster on
processors that compute in float32. Features are (batch, height, width, channel),
with both sizes multiples of 4.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def _build_2d_transform(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


# Toom-Cook matrices for the points 0, 1, -1, 2, -2 and infinity.
_INPUT = _build_2d_transform(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _build_2d_transform(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT = _build_2d_transform(
    [
        [1, 1, 1, 1, 1, 0],
        [0, 1, -1, 2, -2, 0],
        [0, 1, 1, 4, 4, 0],
        [0, 1, -1, 8, -8, 1],
    ]
)
_DC_INDEX = 7  # The point (1, 1), which _OUTPUT adds equally to all 16 pixels of a tile.


def transform_kernel(weight: Tensor) -> Tensor:
    """Transform (out, in, 3, 3) `weight` to the (36, in, out) form that `convolve` accepts."""
    output_count, input_count = weight.shape[:2]
    return (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, input_count, output_count)


def _apply_per_tile(transform: Tensor, tiles: Tensor) -> Tensor:
    """Map (tile, point, channel) over its points; twice as fast as one large product."""
    return torch.bmm(transform.expand(len(tiles), -1, -1), tiles)


def _transform_windows(x: Tensor, transform: Tensor, size: int) -> Tensor:
    """Transform windows that start every 4 pixels, giving (36, tile, channel)."""
    windows = x.unfold(1, size, 4).unfold(2, size, 4).permute(0, 1, 2, 4, 5, 3)
    return _apply_per_tile(transform, windows.reshape(-1, size * size, x.shape[3])).transpose(0, 1)


def _restore_windows(products: Tensor, transform: Tensor, size: int, like: Tensor) -> Tensor:
    """Transform (36, tile, channel) back, giving (batch, row, size, column, size, channel)."""
    batch, height, width, _ = like.shape
    windows = _apply_per_tile(transform, products.transpose(0, 1))
    return windows.view(batch, height // 4, width // 4, size, size, -1).transpose(2, 3)


class _WinogradConvolution(torch.autograd.Function):
    """Autograd's own gradient through overlapping windows is several times slower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        tiles = _transform_windows(pad(x, (0, 0, 1, 1, 1, 1)), _INPUT, 6)
        ctx.save_for_backward(tiles, kernel)
        products = tiles @ kernel
        products[_DC_INDEX].view(len(x), -1, kernel.shape[2]).add_(bias[:, None])
        return _restore_windows(products, _OUTPUT, 4, x).reshape(*x.shape[:3], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        tiles, kernel = ctx.saved_tensors
        batch, height, width, _ = gradient.shape
        products = _transform_windows(gradient, _OUTPUT.T.contiguous(), 4)
        windows = _restore_windows(products @ kernel.mT, _INPUT.T.contiguous(), 6, gradient)
        padded = gradient.new_zeros(batch, height // 4 + 1, 4, width // 4 + 1, 4, kernel.shape[1])
        padded[:, :-1, :, :-1] = windows[:, :, :4, :, :4]
        padded[:, :-1, :, 1:, :2] += windows[:, :, :4, :, 4:]
        padded[:, 1:, :2, :-1] += windows[:, :, 4:, :, :4]
        padded[:, 1:, :2, 1:, :2] += windows[:, :, 4:, :, 4:]
        padded = padded.view(batch, height + 4, width + 4, -1)
        bias = products[_DC_INDEX].view(batch, -1, kernel.shape[2]).sum(1)
        weights = tiles.mT @ products if ctx.needs_input_grad[1] else None
        return padded[:, 1 : height + 1, 1 : width + 1], weights, bias


def convolve(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Convolve zero-padded `x` with a transformed `kernel`, and add (batch, channel) `bias`."""
    return _WinogradConvolution.apply(x, kernel, bias)
