"""Adapting a user's `LinearOperator` subclass to the solvers."""

from collections.abc import Callable
from itertools import chain
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.numerics.linalg import create_generator
from dmpcs.numerics.transforms import convert_opponent_to_rgb, convert_rgb_to_opponent
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.channels import (
    ChannelType,
    Component,
    Decomposition,
    ImageOperator,
    keep_channels,
)
from dmpcs.operators.specs import OperatorSpec

# The typical standard deviation of each opponent channel, relative to the luma's.
_OPPONENT_CONTRASTS = (1.0, 0.3, 0.12)
_TOLERANCE = 0.02  # Of the linearity and adjoint checks. It allows for bfloat16 arithmetic.


class ExternalSpec(OperatorSpec, frozen=True, kw_only=True, tag="custom"):
    """A user's operator, and the dtype and device of its inputs. It cannot be stored."""

    operator: LinearOperator
    like: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self._get_shape(int(self.operator.input_shape[0]))

    @property
    def measurement_count(self) -> int:
        return int(self.operator.measurement_count)

    def __eq__(self, other: object) -> bool:
        """Compare by identity, because the user can change the operator between calls."""
        return self is other

    __hash__ = object.__hash__

    def build(self) -> ImageOperator:
        return _ExternalOperator(self)


class _ExternalOperator(ImageOperator):
    """Calls the user's operator in its own dtype and on its own device, without changing it."""

    def __init__(self, spec: ExternalSpec) -> None:
        super().__init__()
        self._external_spec = spec
        self.input_shape = spec.channel_count, spec.height, spec.width
        self.measurement_count = spec.measurement_count

    def _call(
        self, name: str, function: Callable[[Tensor], Tensor], batch: Tensor, shape: tuple[int, ...]
    ) -> Tensor:
        try:
            output = function(batch.to(self._external_spec.like))
            if output.is_complex():
                raise TypeError("it is complex; return torch.view_as_real(result).flatten(1)")
            return output.reshape(len(batch), *shape).to(batch)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())
            raise DmpcsError(
                f"operator.{name} failed on shape {tuple(batch.shape)}, expected a real result of"
                f" shape {(len(batch), *shape)}: {cause}"
            ) from error

    def _apply_forward(self, images: Tensor) -> Tensor:
        operator = self._external_spec.operator
        return self._call("forward", operator, images, (self.measurement_count,))

    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        operator = self._external_spec.operator
        return self._call("adjoint", operator.adjoint, measurements, self.input_shape)

    def decompose(self, measurements: Tensor, channel_type: ChannelType) -> Decomposition:
        """Return one component, because the operator may mix the channels."""
        if channel_type != "rgb":
            return Decomposition([Component(self, measurements)], keep_channels)
        operator = _OpponentOperator(self).to(measurements.device)
        return Decomposition([Component(operator, measurements)], operator.convert_to_rgb)


class _OpponentOperator(LinearOperator):
    """`rgb_operator` on opponent channels that are scaled to equal typical contrast."""

    contrasts: Tensor

    def __init__(self, rgb_operator: LinearOperator) -> None:
        super().__init__()
        self.rgb_operator = rgb_operator
        self.input_shape = rgb_operator.input_shape
        self.measurement_count = rgb_operator.measurement_count
        self.register_buffer("contrasts", torch.tensor(_OPPONENT_CONTRASTS)[:, None, None])

    def convert_to_rgb(self, images: Tensor) -> Tensor:
        return convert_opponent_to_rgb(images * self.contrasts)

    def forward(self, images: Tensor) -> Tensor:
        return self.rgb_operator(self.convert_to_rgb(images))

    def adjoint(self, measurements: Tensor) -> Tensor:
        return convert_rgb_to_opponent(self.rgb_operator.adjoint(measurements)) * self.contrasts


@torch.no_grad()
def _validate_algebra(operator: LinearOperator) -> None:
    """Reject a nonlinear map or a wrong adjoint, which would give a plausible wrong image."""
    images = torch.randn(2, *operator.input_shape, generator=create_generator(0))
    outputs, combined = operator(images), operator(2 * images[:1] - 3 * images[1:])[0]
    if not 0 < (norm := float(outputs.norm())) < torch.inf:
        raise DmpcsError(f"operator.forward returns norm {norm:g}, expected finite nonzero values")
    error = float((combined - 2 * outputs[0] + 3 * outputs[1]).norm()) / norm
    if not error <= _TOLERANCE:
        raise DmpcsError(
            f"operator.forward is not linear in each image (relative error {error:.2g}, expected"
            f" at most {_TOLERANCE}): it must add no noise or offset"
        )
    ratio = float((operator.adjoint(outputs) * images).sum()) / norm**2
    if not abs(ratio - 1) <= _TOLERANCE:
        raise DmpcsError(
            f"operator.adjoint gives <A^T A x, x> / <A x, A x> = {ratio:.3g}, expected 1:"
            " correct it, or remove it to use autograd"
        )


def build_external_spec(operator: LinearOperator, like: Tensor) -> OperatorSpec:
    """Validate a user's `operator`, and return a spec for it.

    Its inputs take the dtype and device of its first floating-point parameter or buffer, or else
    those of `like`. An operator from `build_operator` returns its own spec.
    """
    if not isinstance(operator, LinearOperator):
        raise DmpcsError(f"operator is a {type(operator).__name__}, expected a LinearOperator")
    if operator.spec is not None:
        return operator.spec
    shape, count = (getattr(operator, name, None) for name in ("input_shape", "measurement_count"))
    sizes: list[Any] = [*shape, count] if isinstance(shape, tuple | list) else []
    if len(sizes) != 4 or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise DmpcsError(
            f"operator has input_shape {shape} and measurement_count {count}, expected positive"
            " integers: (channel, height, width) and a count"
        )
    tensors = chain(operator.parameters(), operator.buffers())
    like = next(filter(torch.is_floating_point, tensors), like).new_empty(0)
    spec = ExternalSpec(height=int(sizes[1]), width=int(sizes[2]), operator=operator, like=like)
    _validate_algebra(spec.build())
    return spec
