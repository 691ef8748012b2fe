"""Operators that hold their sensing matrix, for the full image or for each block."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.operators.base import Capability, LinearOperator
from dmpcs.operators.blocks import merge_blocks, split_blocks
from dmpcs.operators.dense_gram import DenseGramFactorization
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.preconditioned_gram import PreconditionedGramFactorization
from dmpcs.operators.single_precision_gram import factorize_in_single_precision
from dmpcs.operators.specs import NonNegativeInt, SensingMatrixSpec, compute_grid_shape

MAX_ENTRY_COUNT = 1 << 30  # 4 GiB in float32, which is 256x256 pixels at 25%.
_MAX_FACTORIZED_RANK = 8192  # An eigendecomposition takes minutes from here on.
_MAX_FLOAT64_ENTRY_COUNT = 1 << 28
_MIN_SINGLE_PRECISION_RANK = 1024
_MAX_SINGLE_PRECISION_RATE = 0.8  # A nearly square random matrix is ill-conditioned.
_MIN_BYTE_ENTRY_COUNT = 1 << 22  # From here on, products are as fast from one byte per entry.
_QUANTILE_COUNT = 1 << 16
_CHUNK_SIZE, _MIN_CHUNK_LENGTH = 1 << 20, 16
_MAX_ENTRY = 1e18


class DenseOperator(LinearOperator):
    """Applies (row, *block_shape) `patterns` to each block of a single-channel image.

    Measurements are ordered by block and then by row. `retained_indices` selects a subset.
    Integer `patterns` are converted in chunks that stay in the processor's cache.
    """

    patterns: Tensor
    retained_indices: Tensor | None

    def __init__(
        self, patterns: Tensor, shape: tuple[int, int], retained_indices: Tensor | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("patterns", patterns)
        self.register_buffer("retained_indices", retained_indices)
        self.block_shape = patterns.shape[1], patterns.shape[2]
        self.block_count = math.prod(compute_grid_shape(shape, self.block_shape))
        self.input_shape = 1, *shape
        self._total_count = self.block_count * len(patterns)
        self.measurement_count = (
            self._total_count if retained_indices is None else len(retained_indices)
        )

    @property
    def _chunk_length(self) -> int:
        if self.patterns.is_floating_point():
            return len(self.patterns)
        return max(_MIN_CHUNK_LENGTH, _CHUNK_SIZE // math.prod(self.block_shape))

    def _iterate_chunks(self, operand: Tensor) -> Iterator[Tensor]:
        """Yield consecutive rows of the matrix in floating point, each valid until the next."""
        chunks = self.patterns.flatten(1).split(self._chunk_length)
        dtype = torch.promote_types(self.patterns.dtype, torch.float32)
        if dtype == self.patterns.dtype or operand.requires_grad:  # Autograd keeps each chunk.
            return (chunk.to(dtype) for chunk in chunks)
        buffer = torch.empty_like(chunks[0], dtype=dtype)  # Page faults would dominate the time.
        return (buffer[: len(chunk)].copy_(chunk) for chunk in chunks)

    def forward(self, images: Tensor) -> Tensor:
        blocks = split_blocks(images, self.block_shape).flatten(2)
        products = [blocks.to(chunk.dtype) @ chunk.T for chunk in self._iterate_chunks(images)]
        measurements = torch.cat(products, 2).flatten(1).to(images.dtype)
        if self.retained_indices is None:
            return measurements
        return measurements.index_select(1, self.retained_indices)

    def adjoint(self, measurements: Tensor) -> Tensor:
        if self.retained_indices is not None:
            zeros = measurements.new_zeros(len(measurements), self._total_count)
            measurements = zeros.index_copy(1, self.retained_indices, measurements)
        parts = measurements.unflatten(1, (self.block_count, -1)).split(self._chunk_length, 2)
        pairs = zip(parts, self._iterate_chunks(measurements), strict=True)
        products = (part.to(chunk.dtype) @ chunk for part, chunk in pairs)
        blocks = reduce(torch.add, products).unflatten(2, self.block_shape)
        return merge_blocks(blocks, *self.input_shape[1:]).to(measurements.dtype)

    def compute_patterns(self, indices: Tensor) -> Tensor:
        return self.patterns[indices].to(torch.promote_types(self.patterns.dtype, torch.float32))

    def factorize(self, exponent: float, device: torch.device) -> GramFactorization:
        """Diagonalize A C A^T, unless that takes too much time or memory."""
        patterns, indices, shape = self.patterns, self.retained_indices, self.input_shape[1:]
        pixel_count = math.prod(self.block_shape)
        if min(len(patterns), pixel_count) <= _MAX_FACTORIZED_RANK:
            max_count = _MAX_SINGLE_PRECISION_RATE * pixel_count
            if shape == self.block_shape and _MIN_SINGLE_PRECISION_RANK < len(patterns) < max_count:
                rows = patterns if indices is None else patterns[indices]
                if factorization := factorize_in_single_precision(self, rows, exponent):
                    return factorization
            if patterns.numel() <= _MAX_FLOAT64_ENTRY_COUNT:
                return DenseGramFactorization(patterns, shape, indices, exponent)
        return PreconditionedGramFactorization(self, exponent, device)


def validate_matrix_values(values: np.ndarray) -> None:
    """Raise `DmpcsError` if a matrix's `values` are all zero, or too large for float32."""
    peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if not 0 < peak < _MAX_ENTRY:
        raise DmpcsError(
            f"matrix has a largest magnitude of {peak:g}, expected a finite value below"
            f" {_MAX_ENTRY:g} that is not zero"
        )


class DenseMatrixSpec(SensingMatrixSpec, frozen=True, kw_only=True):
    """A spec whose sensing matrix can be built explicitly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        pixel_count = math.prod(self.pattern_shape)
        if self.is_dense and self.row_count * pixel_count > MAX_ENTRY_COUNT:
            raise DmpcsError(
                f"a matrix of {self.row_count:,} patterns of {pixel_count:,} pixels takes"
                f" {self.row_count * pixel_count / 2**28:,.1f} GiB, over the limit of"
                f" {MAX_ENTRY_COUNT >> 28} GiB: use --operator spectral, --block 32, a lower rate"
                " or a smaller image"
            )

    @property
    def is_dense(self) -> bool:
        return True

    def build_matrix(self) -> Tensor:
        """Return the float32 (row_count, pixel_count) matrix, with pixels in row-major order."""
        raise NotImplementedError

    def _build_compact_matrix(self) -> Tensor:
        """Return the matrix in the dtype in which the operator holds it."""
        return self.build_matrix()

    def build_channel_operator(self) -> LinearOperator:
        patterns = self._build_compact_matrix().unflatten(1, self.pattern_shape)
        retained_indices = self.compute_retained_indices() if self.omitted else None
        return DenseOperator(patterns, (self.height, self.width), retained_indices)


class GaussianSpec(DenseMatrixSpec, frozen=True, kw_only=True, tag="gaussian"):
    """Theorem 1's matrix of N(0, 1/M) entries. docs/formats.md is the specification."""

    seed: NonNegativeInt

    @property
    def capability(self) -> Capability:
        return Capability.GENERAL if self.block else Capability.IID_GAUSSIAN

    def build_matrix(self) -> Tensor:
        """Return the matrix. Each entry is a normal quantile that 16 raw bits select."""
        midpoints = (torch.arange(_QUANTILE_COUNT, dtype=torch.float64) + 0.5) / _QUANTILE_COUNT
        quantiles = (torch.special.ndtri(midpoints) / self.row_count**0.5).float().numpy()
        bit_generator = np.random.PCG64(self.seed)
        matrix = torch.empty(self.row_count, math.prod(self.pattern_shape))
        for chunk in matrix.view(-1).split(_CHUNK_SIZE):
            words = bit_generator.random_raw(-(-len(chunk) // 4)).astype("<u8", copy=False)
            quantiles.take(words.view("<u2")[: len(chunk)], out=chunk.numpy(), mode="wrap")
        return matrix


class ExplicitMatrixSpec(DenseMatrixSpec, frozen=True, kw_only=True, tag="matrix"):
    """A user-supplied matrix: `patterns` is (row_count, pixel_count)."""

    patterns: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        expected_shape = self.row_count, math.prod(self.pattern_shape)
        if self.patterns.shape != expected_shape or self.patterns.dtype.kind not in "biuf":
            raise DmpcsError(
                f"matrix is {self.patterns.dtype} with shape {self.patterns.shape},"
                f" expected real values with shape {expected_shape}"
            )
        validate_matrix_values(self.patterns)

    def build_matrix(self) -> Tensor:
        return torch.from_numpy(self.patterns.astype(np.float32))

    def _build_compact_matrix(self) -> Tensor:
        if self.patterns.itemsize > 1 or self.patterns.size < _MIN_BYTE_ENTRY_COUNT:
            return self.build_matrix()
        return torch.from_numpy(np.require(self.patterns, requirements=("C", "W")))
