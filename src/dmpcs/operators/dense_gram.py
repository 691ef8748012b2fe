"""The eigendecomposition of A C A^T for an explicit matrix. C is diagonal in each block's DCT."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dmpcs.numerics.linalg import compute_gram_matrix
from dmpcs.numerics.transforms import dct, idct
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.blocks import merge_blocks, split_blocks
from dmpcs.operators.gram import DiagonalGramFactorization, compute_prior_variance
from dmpcs.operators.specs import compute_grid_shape

_NULL_SPACE_THRESHOLD = 1e-11  # Eigenvalues below this fraction of the largest are rounding error.
_CANCELLATION_THRESHOLD = 0.1  # A rotated row below this fraction of the longest has lost digits.


def _rotate_rows(rotation: Tensor, matrix: Tensor) -> Tensor:
    """Return `rotation @ matrix` in float32, using float64 only for rows that nearly cancel."""
    rows = rotation.float() @ matrix.float()
    is_ill_conditioned = rows.norm(dim=1) < _CANCELLATION_THRESHOLD * matrix.norm(dim=1).max()
    return rows.index_put((is_ill_conditioned,), (rotation[is_ill_conditioned] @ matrix).float())


class _BlockFactorization:
    """The eigendecomposition for one (row, height, width) stack of `patterns`."""

    def __init__(self, patterns: Tensor, exponent: float) -> None:
        self.shape = patterns.shape[1], patterns.shape[2]
        self.prior_variance = compute_prior_variance(self.shape, exponent, patterns.device)
        matrix = patterns.flatten(1).double()
        self._reflectors = None
        if len(matrix) > matrix.shape[1]:  # A QR decomposition leaves no more rows than pixels.
            self._reflectors = torch.geqrf(matrix)
            matrix = self._reflectors[0][: matrix.shape[1]].triu()
        weighted = (dct(matrix.unflatten(1, self.shape)) * self.prior_variance.sqrt()).flatten(1)
        eigenvalues, self._rotation = torch.linalg.eigh(compute_gram_matrix(weighted))
        self._nullity = int((eigenvalues <= _NULL_SPACE_THRESHOLD * eigenvalues[-1]).sum())
        self.variances = eigenvalues[self._nullity :].float()
        self.matrix = _rotate_rows(self._rotation[:, self._nullity :].T, matrix)

    def rotate(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Split (..., row) measurements into their range and null-space parts."""
        if self._reflectors:
            y = torch.ormqr(*self._reflectors, y.flatten(0, -2), left=False).view(y.shape)
        rank = len(self._rotation)
        rotated = y[..., :rank] @ self._rotation
        null_space = torch.cat([rotated[..., : self._nullity], y[..., rank:]], -1)
        return rotated[..., self._nullity :], null_space


class _BlockGroup(NamedTuple):
    """Blocks with the same shape and the same retained rows."""

    factorization: _BlockFactorization
    block_indices: Tensor
    measurement_indices: Tensor
    """(block, row): the position of each of their measurements in y."""


def _group_blocks(
    patterns: Tensor, shape: tuple[int, int], retained_indices: Tensor | None, exponent: float
) -> Iterator[_BlockGroup]:
    """Factorize once for complete blocks, and once for each kind of partial block."""
    row_count, block_height, block_width = patterns.shape
    heights = [min(block_height, shape[0] - top) for top in range(0, shape[0], block_height)]
    widths = [min(block_width, shape[1] - left) for left in range(0, shape[1], block_width)]
    is_retained = torch.full((len(heights) * len(widths), row_count), retained_indices is None)
    if retained_indices is not None:
        is_retained.view(-1)[retained_indices.cpu()] = True
    positions = is_retained.flatten().cumsum(0).view_as(is_retained) - 1
    blocks_by_key = defaultdict(list)
    for index, (size, mask) in enumerate(
        zip(product(heights, widths), is_retained.numpy(), strict=True)
    ):
        if mask.any():
            blocks_by_key[size, mask.tobytes()].append(index)
    for ((height, width), _), block_indices in blocks_by_key.items():
        mask = is_retained[block_indices[0]]
        rows = patterns if mask.all() else patterns[mask]
        yield _BlockGroup(
            _BlockFactorization(rows[:, :height, :width], exponent),
            torch.tensor(block_indices, device=patterns.device),
            positions[block_indices][:, mask].to(patterns.device),
        )


class _RotatedOperator(LinearOperator):
    """A dense operator in the eigenbasis of A C A^T. Measurements are ordered by group."""

    def __init__(
        self, groups: list[_BlockGroup], shape: tuple[int, int], block_shape: tuple[int, int]
    ) -> None:
        super().__init__()
        self._groups, self._block_shape = groups, block_shape
        self._block_count = math.prod(compute_grid_shape(shape, block_shape))
        self._counts = [len(g.block_indices) * len(g.factorization.variances) for g in groups]
        self.input_shape, self.measurement_count = (1, *shape), sum(self._counts)

    def forward(self, images: Tensor) -> Tensor:
        blocks, parts = split_blocks(images, self._block_shape), []
        for factorization, block_indices, _ in self._groups:
            height, width = factorization.shape
            selected = blocks[..., :height, :width].index_select(1, block_indices)
            parts.append((selected.flatten(2) @ factorization.matrix.T).flatten(1))
        return torch.cat(parts, 1)

    def adjoint(self, measurements: Tensor, applies_covariance: bool = False) -> Tensor:
        """Return A^T y, or C A^T y if `applies_covariance`."""
        batch_size, (block_height, block_width) = len(measurements), self._block_shape
        blocks = measurements.new_zeros(batch_size, self._block_count, *self._block_shape)
        parts = measurements.split(self._counts, 1)
        for (factorization, block_indices, _), part in zip(self._groups, parts, strict=True):
            height, width = factorization.shape
            rows = part.reshape(batch_size, len(block_indices), len(factorization.variances))
            values = (rows @ factorization.matrix).unflatten(2, factorization.shape)
            if applies_covariance:
                values = idct(dct(values) * factorization.prior_variance)
            padding = 0, block_width - width, 0, block_height - height
            blocks.index_copy_(1, block_indices, pad(values, padding) if any(padding) else values)
        return merge_blocks(blocks, *self.input_shape[1:])


class DenseGramFactorization(DiagonalGramFactorization):
    """An exact diagonalization for (row, *block_shape) `patterns` on an image of `shape`."""

    operator: _RotatedOperator
    has_explicit_patterns = True

    def __init__(
        self,
        patterns: Tensor,
        shape: tuple[int, int],
        retained_indices: Tensor | None,
        exponent: float,
    ) -> None:
        self._groups = list(_group_blocks(patterns, shape, retained_indices, exponent))
        operator = _RotatedOperator(self._groups, shape, (patterns.shape[1], patterns.shape[2]))
        super().__init__(operator, exponent, patterns.device)
        repeats = [(group.factorization, len(group.block_indices)) for group in self._groups]
        self.variances = torch.cat([block.variances.repeat(count) for block, count in repeats])
        self.row_energies = torch.cat(
            [block.matrix.square().sum(1).repeat(count) for block, count in repeats]
        )

    def rotate(self, measurements: Tensor) -> tuple[Tensor, Tensor]:
        parts = [
            g.factorization.rotate(measurements[:, g.measurement_indices]) for g in self._groups
        ]
        rotated = torch.cat([part.flatten(1) for part, _ in parts], 1)
        return rotated, torch.cat([null_space.flatten(1) for _, null_space in parts], 1)

    def backproject(self, dual: Tensor) -> Tensor:
        return self.operator.adjoint(dual, applies_covariance=True)
