"""A stack's measurements, and their decomposition into single-channel problems.

In this package the first axis of every tensor indexes a stack's channels or components. They
share one operator, so they take the place of a batch of gray images.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dmpcs.operators.base import LinearOperator
from dmpcs.operators.channels import Component
from dmpcs.operators.gram import GramFactorization
from dmpcs.solver_registry import SolverPlan
from dmpcs.solvers.problem import InverseProblem


class StackDecomposition(NamedTuple):
    """Independent components that are reconstructed in place of a stack's channels."""

    measurements: Tensor
    """(component, measurement_count), in float64."""
    noise_std: Tensor
    """(component, 1), in the same units."""
    merge_channels: Callable[[Tensor], Tensor]
    """Maps the components' (component, height, width) images to (channel, height, width)."""


@dataclass(frozen=True)
class Stack:
    """The float64 (channel, measurement_count) `measurements` of a single-channel `operator`."""

    operator: LinearOperator
    measurements: Tensor
    plan: SolverPlan

    def build_problem(self, measurements: Tensor, noise_std: Tensor) -> InverseProblem[Any]:
        """Normalize any (batch, measurement_count) `measurements` of the stack's operator."""
        return self.plan.build_problem(Component(self.operator, measurements), noise_std)

    @cached_property
    def gram(self) -> GramFactorization:
        """The factorization of the plan's problems, for any batch size."""
        first = self.measurements[:1]
        return self.build_problem(first, torch.zeros_like(first[:, :1])).gram

    def center_measurements(self, noise_std: Tensor) -> tuple[Tensor, Tensor]:
        """Separate each channel's mean, for the (channel, 1) `noise_std`.

        Returns:
            The float64 measurements of the zero-mean channels, in the basis of `gram`, and the
            (channel, 1) mean pixel values.
        """
        problem = self.build_problem(self.measurements, noise_std)
        means = problem.dc_coefficients / math.sqrt(math.prod(self.operator.input_shape))
        return problem.measurements * problem.scale, means
