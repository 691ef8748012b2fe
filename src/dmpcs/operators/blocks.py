"""Splitting images into blocks, and merging them again."""

from torch import Tensor
from torch.nn.functional import pad


def split_blocks(images: Tensor, block_shape: tuple[int, int]) -> Tensor:
    """Map (batch, 1, height, width) to (batch, block, *block_shape), padding with zeros."""
    block_height, block_width = block_shape
    pad_bottom, pad_right = -images.shape[2] % block_height, -images.shape[3] % block_width
    padded = pad(images, (0, pad_right, 0, pad_bottom)) if pad_bottom or pad_right else images
    grid = padded[:, 0].unflatten(1, (-1, block_height)).unflatten(3, (-1, block_width))
    return grid.transpose(2, 3).flatten(1, 2)


def merge_blocks(blocks: Tensor, height: int, width: int) -> Tensor:
    """Map (batch, block, *block_shape) to (batch, 1, height, width): `split_blocks`' adjoint."""
    grid = blocks.unflatten(1, (-(-height // blocks.shape[2]), -1))
    return grid.transpose(2, 3).flatten(3).flatten(1, 2)[:, None, :height, :width]
