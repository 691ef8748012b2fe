"""The channel axis: its meaning, and how an operator splits into independent components."""

from collections.abc import Callable
from typing import Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.numerics.transforms import convert_opponent_to_rgb, convert_rgb_to_opponent
from dmpcs.operators.base import Capability, LinearOperator
from dmpcs.operators.gram import GramFactorization
from dmpcs.runtime.torch_state import isolate_torch_state

ChannelType = Literal["gray", "rgb", "bands", "frames"]
"""What the channel axis holds: one channel, colors, spectral bands or video frames."""

STACK_TYPES = ("bands", "frames")

OperatorT = TypeVar("OperatorT", bound=LinearOperator, covariant=True)


def get_default_channel_type(channel_count: int) -> ChannelType:
    """Return the meaning of `channel_count` channels where none is stated."""
    return "gray" if channel_count == 1 else "rgb" if channel_count == 3 else "bands"


class Component(NamedTuple, Generic[OperatorT]):
    """Channels that are reconstructed together, independently of the other components."""

    operator: OperatorT
    measurements: Tensor
    """(batch, operator.measurement_count), in float64."""


class Decomposition(NamedTuple):
    """Measurements as independent components."""

    components: list[Component[LinearOperator]]
    merge_channels: Callable[[Tensor], Tensor]
    """Maps the components' images, concatenated on the channel axis, to the measured images."""


def keep_channels(images: Tensor) -> Tensor:
    """Return `images` unchanged: the identity channel transform."""
    return images


class ImageOperator(LinearOperator):
    """An operator on all channels of an image, as `build_operator` returns it.

    It validates its arguments, and computes in float32 or float64 under any torch settings.
    A subclass defines `_apply_forward`, `_apply_adjoint` and `decompose`.
    """

    capability = Capability.GENERAL

    def __init__(self) -> None:
        super().__init__()
        self._factorizations: dict[tuple[LinearOperator, float], GramFactorization] = {}

    def forward(self, images: Tensor) -> Tensor:
        """Return A x: map (batch, *input_shape) to (batch, measurement_count)."""
        with isolate_torch_state():
            return self._apply_forward(_validate_batch(images, "images", self.input_shape))

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Return A^T y: map (batch, measurement_count) to (batch, *input_shape)."""
        with isolate_torch_state():
            shape = (self.measurement_count,)
            return self._apply_adjoint(_validate_batch(measurements, "measurements", shape))

    def _apply_forward(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        raise NotImplementedError

    def decompose(self, measurements: Tensor, channel_type: ChannelType) -> Decomposition:
        """Split float64 (batch, measurement_count) `measurements` into components."""
        raise NotImplementedError

    def select_single_channel(self) -> "ImageOperator":
        """Return the gray operator that every channel shares. It needs `spec.is_per_channel`."""
        raise NotImplementedError

    def get_factorization(
        self, component: Component[LinearOperator], exponent: float
    ) -> GramFactorization:
        """Return `factorize(exponent)` of the operator of `component`, computed once."""
        key = component.operator, exponent
        if key not in self._factorizations:
            device = component.measurements.device
            self._factorizations[key] = component.operator.factorize(exponent, device)
        return self._factorizations[key]


def _validate_batch(batch: Tensor, name: str, item_shape: tuple[int, ...]) -> Tensor:
    """Return `batch` as float32 or float64, if it is a real (batch, *item_shape) tensor."""
    if not isinstance(batch, Tensor) or not batch.is_floating_point():
        actual = batch.dtype if isinstance(batch, Tensor) else type(batch).__name__
        raise DmpcsError(f"{name} has type {actual}, expected a real floating-point tensor")
    if batch.shape[1:] != item_shape or not len(batch):
        expected = ", ".join(map(str, item_shape))
        raise DmpcsError(f"{name} has shape {tuple(batch.shape)}, expected (batch, {expected})")
    return batch.to(torch.promote_types(batch.dtype, torch.float32))


class PerChannelOperator(ImageOperator):
    """Applies the single-channel `channel_operator` to each of `channel_count` channels."""

    def __init__(
        self, channel_operator: LinearOperator, channel_count: int, capability: Capability
    ) -> None:
        super().__init__()
        self.channel_operator, self.capability = channel_operator, capability
        self.input_shape = channel_count, *channel_operator.input_shape[1:]
        self.measurement_count = channel_count * channel_operator.measurement_count

    def _apply_forward(self, images: Tensor) -> Tensor:
        return self.channel_operator(images.flatten(0, 1)[:, None]).reshape(len(images), -1)

    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        per_channel = measurements.reshape(-1, self.channel_operator.measurement_count)
        return self.channel_operator.adjoint(per_channel).reshape(-1, *self.input_shape)

    def compute_patterns(self, indices: Tensor) -> Tensor:
        return self.channel_operator.compute_patterns(indices)

    def select_single_channel(self) -> ImageOperator:
        operator = PerChannelOperator(self.channel_operator, 1, self.capability)
        operator._factorizations = self._factorizations
        return operator

    def decompose(self, measurements: Tensor, channel_type: ChannelType) -> Decomposition:
        """Return one component per channel. A channel transform commutes with the operator."""
        channels = measurements.unflatten(1, (self.input_shape[0], -1))
        is_rgb = channel_type == "rgb"
        channels = convert_rgb_to_opponent(channels) if is_rgb else channels
        components = [Component(self.channel_operator, channel) for channel in channels.unbind(1)]
        return Decomposition(components, convert_opponent_to_rgb if is_rgb else keep_channels)
