"""A user-supplied matrix that is mostly zeros, stored and applied as its nonzero entries."""

import math
from typing import Self

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn

from dmpcs.errors import DmpcsError
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.dense import DenseMatrixSpec, validate_matrix_values
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.preconditioned_gram import PreconditionedGramFactorization

ENTRY_DTYPE = np.dtype([("row", "<i4"), ("column", "<i4"), ("value", "<f4")])
_MAX_DENSE_RANK, _MAX_DENSE_ENTRY_COUNT = 2048, 1 << 26  # Diagonalizing is faster up to here.


class _CompressedRows(nn.Module):
    """Multiplies by the matrix of `row_count` rows with `values` at (`rows`, `columns`)."""

    columns: Tensor
    values: Tensor
    offsets: Tensor

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> None:
        super().__init__()
        order, counts = rows.argsort(stable=True), rows.bincount(minlength=row_count)
        self.register_buffer("columns", columns[order])
        self.register_buffer("values", values[order])
        self.register_buffer("offsets", (counts.cumsum(0) - counts).to(columns.dtype))

    def forward(self, vectors: Tensor) -> Tensor:
        """Map (batch, column_count) to (batch, row_count). torch's sparse tensors are in beta."""
        table, weights = vectors.T.contiguous(), self.values.to(vectors.dtype)
        return nn.functional.embedding_bag(
            self.columns, table, self.offsets, mode="sum", per_sample_weights=weights
        ).T


class SparseOperator(LinearOperator):
    """The matrix with `entries` of `ENTRY_DTYPE`, on a single-channel image of `shape`."""

    def __init__(self, entries: np.ndarray, row_count: int, shape: tuple[int, int]) -> None:
        super().__init__()
        rows, columns, values = (
            torch.from_numpy(entries[name].copy()) for name in ("row", "column", "value")
        )
        self.matrix = _CompressedRows(rows, columns, values, row_count)
        self.transpose = _CompressedRows(columns, rows, values, math.prod(shape))
        self.input_shape, self.measurement_count = (1, *shape), row_count

    def forward(self, images: Tensor) -> Tensor:
        return self.matrix(images.flatten(1))

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self.transpose(measurements).unflatten(1, self.input_shape)

    def factorize(self, exponent: float, device: torch.device) -> GramFactorization:
        return PreconditionedGramFactorization(self, exponent, device)


class SparseMatrixSpec(DenseMatrixSpec, frozen=True, kw_only=True, tag="matrix-sparse"):
    """A (row_count, pixel_count) matrix, as 1-D `entries` of `ENTRY_DTYPE`. Repeats add up."""

    entries: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        entries = self.entries
        if entries.dtype != ENTRY_DTYPE or entries.ndim != 1:
            raise DmpcsError(f"entries has dtype {entries.dtype}, expected a list of {ENTRY_DTYPE}")
        validate_matrix_values(entries["value"])
        for name, size in (("row", self.row_count), ("column", math.prod(self.pattern_shape))):
            if (low := entries[name].min()) < 0 or entries[name].max() >= size:
                raise DmpcsError(
                    f"entries has a {name} from {low} to {entries[name].max()},"
                    f" expected 0 to {size - 1}"
                )

    @property
    def kind(self) -> str:
        return "matrix"

    @property
    def is_dense(self) -> bool:
        shape = self.row_count, math.prod(self.pattern_shape)
        is_small = min(shape) <= _MAX_DENSE_RANK and math.prod(shape) <= _MAX_DENSE_ENTRY_COUNT
        return is_small or self.block is not None

    def truncate(self, pattern_count: int) -> Self:
        entries = self.entries[self.entries["row"] < pattern_count]
        return structs.replace(self, row_count=pattern_count, entries=entries)

    def build_matrix(self) -> Tensor:
        matrix = np.zeros((self.row_count, math.prod(self.pattern_shape)), np.float32)
        np.add.at(matrix, (self.entries["row"], self.entries["column"]), self.entries["value"])
        return torch.from_numpy(matrix)

    def build_channel_operator(self) -> LinearOperator:
        if self.is_dense:
            return super().build_channel_operator()
        retained_indices = self.compute_retained_indices().numpy()
        entries = self.entries[np.isin(self.entries["row"], retained_indices)]
        entries["row"] = retained_indices.searchsorted(entries["row"])
        return SparseOperator(entries, len(retained_indices), self.pattern_shape)
