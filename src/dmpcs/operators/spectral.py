"""The default operator, `spectral`, on gray or opponent color channels."""

from typing import Annotated

import torch
from msgspec import Meta, Struct, field
from torch import Tensor, nn

from dmpcs.errors import DmpcsError
from dmpcs.numerics.transforms import convert_opponent_to_rgb, convert_rgb_to_opponent
from dmpcs.operators.base import Capability
from dmpcs.operators.channels import (
    ChannelType,
    Component,
    Decomposition,
    ImageOperator,
    PerChannelOperator,
    keep_channels,
)
from dmpcs.operators.row_orthogonal import RowOrthogonalOperator
from dmpcs.operators.specs import NonNegativeInt, OperatorSpec, PositiveInt, validate_value_count


class ChannelSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One channel's measurements: its lowest DCT coefficients, then random projections.

    The projections weight frequency f by (f + frequency_offset) ** -exponent.
    """

    low_frequency_count: NonNegativeInt = field(name="direct")
    projection_count: NonNegativeInt = field(name="mixed")
    exponent: Annotated[float, Meta(ge=0, le=4)] = field(name="tilt")
    frequency_offset: Annotated[float, Meta(ge=1e-3, le=10)] = field(name="offset")


class JointChannelSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A chroma channel that shares the luma's random projections, at a relative `weight`."""

    low_frequency_count: PositiveInt = field(name="direct")
    weight: Annotated[float, Meta(ge=1e-3, le=1e3)]


class SpectralSpec(OperatorSpec, frozen=True, kw_only=True, omit_defaults=True, tag="spectral"):
    """One gray channel, or three opponent channels that are sampled independently or jointly."""

    seed: NonNegativeInt
    components: tuple[ChannelSpec, ...] = field(name="planes")
    joint_channels: tuple[JointChannelSpec, ...] = field(default=(), name="joined")
    stack_size: PositiveInt = field(default=1, name="channels")
    """The number of bands or frames that each get the gray channel's patterns."""

    def __post_init__(self) -> None:
        super().__post_init__()
        layout = len(self.components), len(self.joint_channels)
        if layout not in ((1, 0), (3, 0), (1, 2)):
            raise DmpcsError(
                f"the operator has {layout[0]} planes and {layout[1]} joined planes,"
                " expected 1 or 3 planes in total"
            )
        if self.stack_size > 1 and layout != (1, 0):
            raise DmpcsError(f"channels is {self.stack_size} for 3 planes, expected 1 plane")
        validate_value_count(self)
        pixel_count, low_counts = self.height * self.width, self.get_low_frequency_counts(0)
        if (count := max(self.component_measurement_counts)) > len(low_counts) * pixel_count:
            raise DmpcsError(
                f"a plane has {count:,} measurements, expected at most"
                f" {len(low_counts) * pixel_count:,}, its number of pixels"
            )
        if self.joint_channels and not 0 < min(low_counts) <= max(low_counts) < pixel_count:
            raise DmpcsError(
                f"direct is {low_counts} for joined planes, expected values from 1 to"
                f" {pixel_count - 1}"
            )
        if not self.measurement_count or any(
            channel.projection_count and not channel.low_frequency_count
            for channel in self.components
        ):
            raise DmpcsError("direct is 0, expected at least 1 in a plane that is measured")

    def get_low_frequency_counts(self, component_index: int) -> list[int]:
        """Return the number of direct measurements of each channel of a component."""
        joint_counts = [channel.low_frequency_count for channel in self.joint_channels]
        return [self.components[component_index].low_frequency_count, *joint_counts]

    @property
    def component_measurement_counts(self) -> list[int]:
        return [
            sum(self.get_low_frequency_counts(index)) + channel.projection_count
            for index, channel in enumerate(self.components)
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._get_shape(self.stack_size * len(self.components) + len(self.joint_channels))

    @property
    def measurement_count(self) -> int:
        return self.stack_size * self.pattern_count

    @property
    def pattern_count(self) -> int:
        return sum(self.component_measurement_counts)

    @property
    def is_per_channel(self) -> bool:
        return self.stack_size > 1

    @property
    def capability(self) -> Capability:
        return Capability.ROW_ORTHOGONAL

    def describe_parameters(self) -> dict[str, object]:
        planes = (
            f"{c.low_frequency_count} direct, {c.projection_count} mixed" for c in self.components
        )
        joined = (
            f"{c.low_frequency_count} direct, weight {c.weight:g}" for c in self.joint_channels
        )
        description = {"planes": "; ".join(planes), "joined planes": "; ".join(joined) or None}
        return super().describe_parameters() | description

    def build(self) -> ImageOperator:
        if self.is_per_channel:
            channel_operator = RowOrthogonalOperator(self, 0)
            return PerChannelOperator(channel_operator, self.stack_size, Capability.ROW_ORTHOGONAL)
        return SpectralOperator(self)


class SpectralOperator(ImageOperator):
    """Concatenates the measurements of each component of `spec`."""

    capability = Capability.ROW_ORTHOGONAL

    def __init__(self, spec: SpectralSpec) -> None:
        super().__init__()
        self.input_shape = spec.channel_count, spec.height, spec.width
        self.measurement_count = spec.measurement_count
        self._measurement_counts = spec.component_measurement_counts
        self._components = [RowOrthogonalOperator(spec, i) for i in range(len(spec.components))]
        self.add_module("components", nn.ModuleList(self._components))
        is_color = spec.channel_count == 3
        self._split_channels = convert_rgb_to_opponent if is_color else keep_channels
        self._merge_channels = convert_opponent_to_rgb if is_color else keep_channels

    def _apply_forward(self, images: Tensor) -> Tensor:
        channels = self._split_channels(images).chunk(len(self._components), 1)
        pairs = zip(self._components, channels, strict=True)
        return torch.cat([operator(channel) for operator, channel in pairs], 1)

    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        components, merge_channels = self.decompose(measurements, "rgb")
        return merge_channels(torch.cat([operator.adjoint(y) for operator, y in components], 1))

    def decompose(self, measurements: Tensor, channel_type: ChannelType) -> Decomposition:
        """Return the spec's components. The operator itself fixes the channel transform."""
        parts = measurements.split(self._measurement_counts, 1)
        return Decomposition([*map(Component, self._components, parts)], self._merge_channels)
