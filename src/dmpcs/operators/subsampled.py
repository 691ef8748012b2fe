"""Operators that select coefficients of a fast orthonormal transform."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from msgspec import field
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.numerics.linalg import solve_conjugate_gradient
from dmpcs.numerics.transforms import dct, idct, walsh_hadamard
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.dense import DenseMatrixSpec
from dmpcs.operators.gram import DiagonalGramFactorization, GramFactorization
from dmpcs.operators.hadamard_orders import HadamardOrder, compute_order_indices
from dmpcs.operators.ordering import compute_squared_radii, find_smallest_indices

_REFINEMENT_COUNT = 8


class OrthonormalTransform(NamedTuple):
    """A transform of the last two axes."""

    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    separable: Callable[[Tensor], Tensor] | None = None
    """If `forward` is not separable, a transform that is, with the same expected magnitudes."""


def _walsh_hadamard_2d(x: Tensor) -> Tensor:
    return walsh_hadamard(x.flatten(-2)).view(x.shape)


class SubsampledOperator(LinearOperator):
    """The coefficients at the flattened `indices` of the `transform` of a single channel."""

    indices: Tensor

    def __init__(
        self, transform: OrthonormalTransform, shape: tuple[int, int], indices: Tensor
    ) -> None:
        super().__init__()
        self.transform = transform
        self.register_buffer("indices", indices)
        self.input_shape, self.measurement_count = (1, *shape), len(indices)

    def forward(self, images: Tensor) -> Tensor:
        return self.transform.forward(images).flatten(1).index_select(1, self.indices)

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self._synthesize_images(measurements, self.indices)

    def _synthesize_images(self, values: Tensor, indices: Tensor) -> Tensor:
        zeros = values.new_zeros(len(values), math.prod(self.input_shape))
        coefficients = zeros.index_copy(1, indices, values).unflatten(1, self.input_shape)
        return self.transform.inverse(coefficients)

    def compute_patterns(self, indices: Tensor) -> Tensor:
        identity = torch.eye(len(indices), device=indices.device)
        return self._synthesize_images(identity, self.indices[indices])[:, 0]

    def factorize(self, exponent: float, device: torch.device) -> GramFactorization:
        return DiagonalGramApproximation(self, exponent, device)


class DiagonalGramApproximation(DiagonalGramFactorization):
    """A C A^T of a fast transform is nearly diagonal; conjugate gradient corrects the rest."""

    def __init__(self, operator: SubsampledOperator, exponent: float, device: torch.device) -> None:
        super().__init__(operator, exponent, device)
        # The energy of each cosine in each of the transform's basis functions, along each axis.
        transform = operator.transform.separable or operator.transform.forward
        vertical, horizontal = (
            transform(idct(torch.eye(size, device=device)[:, None]))[:, 0].abs().square()
            for size in operator.input_shape[1:]
        )
        self.variances = (vertical.T @ self.prior_variance @ horizontal).flatten()[operator.indices]
        self.row_energies = torch.ones_like(self.variances)

    def compute_correction(self, residual: Tensor, regularization: Tensor) -> Tensor:
        preconditioner = (self.variances + regularization).rsqrt()

        def apply_matrix(vector: Tensor) -> Tensor:
            dual = preconditioner * vector
            return preconditioner * (self.operator(self.backproject(dual)) + regularization * dual)

        target = preconditioner * residual
        dual = preconditioner * solve_conjugate_gradient(apply_matrix, target, _REFINEMENT_COUNT)
        # Backproject the remainder, so that noiseless measurements are matched exactly.
        correction = self.backproject(dual)
        remainder = residual - self.operator(correction) - regularization * dual
        wiener_gain = self.variances / (self.variances + regularization)
        return correction + self.operator.adjoint(remainder * wiener_gain)


class SubsampledTransformSpec(DenseMatrixSpec, frozen=True, kw_only=True):
    """The first `row_count` coefficients of `transform`, in an order that a subclass defines."""

    transform: ClassVar[OrthonormalTransform]
    operator_type: ClassVar[type[SubsampledOperator]] = SubsampledOperator

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.row_count > (pixel_count := math.prod(self.pattern_shape)):
            raise DmpcsError(
                f"the operator has {self.row_count:,} patterns, expected at most {pixel_count:,},"
                f" the number of {self.kind} patterns of this size"
            )

    def _validate_indices(self, indices: np.ndarray) -> None:
        """Raise `DmpcsError` unless `indices` selects `row_count` distinct coefficients."""
        pixel_count = math.prod(self.pattern_shape)
        if indices.shape != (self.row_count,) or indices.dtype.kind not in "iu":
            raise DmpcsError(
                f"order is {indices.dtype} with shape {indices.shape},"
                f" expected {self.row_count:,} integers"
            )
        distinct_count = len(np.unique(indices))
        if indices.min() < 0 or indices.max() >= pixel_count or distinct_count < self.row_count:
            raise DmpcsError(
                f"order has {distinct_count:,} distinct rows from {indices.min()} to"
                f" {indices.max()}, expected rows from 0 to {pixel_count - 1}, each at most once"
            )

    @property
    def is_dense(self) -> bool:
        return self.block is not None

    def compute_indices(self) -> np.ndarray:
        """Return the index of each pattern among the transform's flattened coefficients."""
        raise NotImplementedError

    def build_matrix(self) -> Tensor:
        indices = torch.from_numpy(self.compute_indices())
        operator = SubsampledOperator(self.transform, self.pattern_shape, indices)
        return operator.compute_patterns(torch.arange(self.row_count)).flatten(1)

    def build_channel_operator(self) -> LinearOperator:
        if self.is_dense:
            return super().build_channel_operator()
        indices = torch.from_numpy(self.compute_indices())[self.compute_retained_indices()]
        return self.operator_type(self.transform, self.pattern_shape, indices)


class DctSpec(SubsampledTransformSpec, frozen=True, kw_only=True, tag="dct"):
    """The cosines of lowest radial frequency."""

    transform: ClassVar[OrthonormalTransform] = OrthonormalTransform(dct, idct)

    def compute_indices(self) -> np.ndarray:
        return find_smallest_indices(compute_squared_radii(*self.pattern_shape), self.row_count)


class HadamardSpec(SubsampledTransformSpec, frozen=True, kw_only=True, tag="hadamard"):
    """Rows of Sylvester's matrix, in a named order."""

    order: HadamardOrder

    transform: ClassVar[OrthonormalTransform] = OrthonormalTransform(
        _walsh_hadamard_2d, _walsh_hadamard_2d
    )
    has_binary_patterns: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        height, width = self.pattern_shape
        if height & (height - 1) or width & (width - 1):
            raise DmpcsError(
                f"hadamard patterns are {width}x{height}, expected sizes that are powers of two:"
                " crop the image, or use --block 32"
            )

    def compute_indices(self) -> np.ndarray:
        return compute_order_indices(self.order, self.pattern_shape, self.row_count)


class IndexedHadamardSpec(HadamardSpec, frozen=True, kw_only=True, tag="hadamard-listed"):
    """Rows of Sylvester's matrix at the user's zero-based `row_indices`."""

    row_indices: np.ndarray = field(name="listed")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_indices(self.row_indices)

    def compute_indices(self) -> np.ndarray:
        return self.row_indices.astype(np.int64)
