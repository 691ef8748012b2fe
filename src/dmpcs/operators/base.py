"""The interface of every sensing operator."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.matrix_free_gram import MatrixFreeGramFactorization

if TYPE_CHECKING:
    from dmpcs.operators.specs import OperatorSpec


class Capability(Enum):
    """The structure of an operator that a solver can exploit."""

    GENERAL = "general"
    ROW_ORTHOGONAL = "row_orthogonal"
    """Orthonormal rows in weighted DCT coordinates."""
    IID_GAUSSIAN = "iid_gaussian"
    """Independent N(0, 1/M) entries, as Theorem 1 assumes."""


class LinearOperator(nn.Module):
    """A real linear map A from images to measurements.

    A subclass defines `input_shape`, `measurement_count` and `forward`.
    """

    input_shape: tuple[int, int, int]
    """(channel, height, width) of one image."""
    measurement_count: int
    spec: OperatorSpec | None = None
    """The spec that `build_operator` built the operator from, if any."""

    def forward(self, images: Tensor) -> Tensor:
        """Return A x: map (batch, *input_shape) to (batch, measurement_count)."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Return A^T y: map (batch, measurement_count) to (batch, *input_shape).

        The default differentiates `forward`.
        """
        is_grad_enabled = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            shape = len(measurements), *self.input_shape
            images = measurements.new_zeros(shape).requires_grad_()
            outputs = self(images).reshape(measurements.shape)
            return torch.autograd.grad(outputs, images, measurements, None, is_grad_enabled)[0]

    def compute_patterns(self, indices: Tensor) -> Tensor:
        """Return the rows of A at the 1-D `indices`, as (index, height, width) gray patterns."""
        one_hot = nn.functional.one_hot(indices, self.measurement_count)
        return self.adjoint(one_hot.float())[:, 0]

    def factorize(self, exponent: float, device: torch.device) -> GramFactorization:
        """Prepare to solve with A C A^T, where C is the natural image spectrum to `exponent`.

        The default is matrix-free. `device` is where the operator computes.
        """
        return MatrixFreeGramFactorization(self, exponent, device)
