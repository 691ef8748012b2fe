"""Base classes of specs: the serializable numbers that determine an operator."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta, Struct, field, structs
from torch import Tensor, from_numpy

from dmpcs.errors import DmpcsError
from dmpcs.image import validate_image_size
from dmpcs.operators.base import Capability, LinearOperator
from dmpcs.operators.channels import ImageOperator, PerChannelOperator

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]

MAX_BLOCK_SIZE = 1024
MAX_MEASUREMENT_COUNT = 1 << 28
_MAX_SEED = 2**32 - 1


class OperatorSpec(
    Struct, frozen=True, kw_only=True, eq=False, forbid_unknown_fields=True, tag_field="kind"
):
    """The numbers that determine an operator. Specs with equal contents are equal."""

    height: PositiveInt
    width: PositiveInt

    has_binary_patterns: ClassVar[bool] = False
    """Whether every entry is +-1 over the square root of a pattern's pixel count."""

    def __post_init__(self) -> None:
        validate_image_size(self.height, self.width)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OperatorSpec) or type(other) is not type(self):
            return False
        pairs = zip(structs.astuple(self), structs.astuple(other), strict=True)
        return all(
            a is b or (np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
            for a, b in pairs
        )

    def __hash__(self) -> int:
        return hash((self.kind, self.shape, self.measurement_count))

    @property
    def kind(self) -> str:
        """The operator's name in files and reports."""
        return str(self.__struct_config__.tag)

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's shape as an array: (height, width), or (height, width, channel)."""
        raise NotImplementedError

    @property
    def channel_count(self) -> int:
        return (*self.shape, 1)[2]

    @property
    def measurement_count(self) -> int:
        raise NotImplementedError

    @property
    def is_per_channel(self) -> bool:
        """Whether the same patterns measure each channel separately."""
        return False

    @property
    def sampling_rate(self) -> float:
        """The number of measurements over pixels times channels."""
        return self.measurement_count / math.prod(self.shape)

    @property
    def pattern_shape(self) -> tuple[int, int]:
        """(height, width) of one displayed pattern."""
        return self.height, self.width

    @property
    def pattern_count(self) -> int:
        """The number of distinct patterns that a modulator displays."""
        return self.measurement_count

    @property
    def is_dense(self) -> bool:
        """Whether the operator holds the matrix, and not a fast transform."""
        return False

    @property
    def capability(self) -> Capability:
        """The structure that solvers can exploit."""
        return Capability.GENERAL

    def build(self) -> ImageOperator:
        """Return the operator, on the CPU."""
        raise NotImplementedError

    def truncate(self, pattern_count: int) -> Self:
        """Return the spec of only the first `pattern_count` patterns."""
        if pattern_count == self.pattern_count:
            return self
        fields = structs.asdict(self).items()
        arrays = {name: a[:pattern_count] for name, a in fields if isinstance(a, np.ndarray)}
        return structs.replace(self, row_count=pattern_count, **arrays)

    def describe_parameters(self) -> dict[str, object]:
        """Return the parameters that are particular to this kind, for display."""
        names = [name for name in ("seed", "block", "order") if name in self.__struct_fields__]
        return {name: getattr(self, name) for name in names}

    def _get_shape(self, channel_count: int) -> tuple[int, ...]:
        return (self.height, self.width, channel_count)[: 3 if channel_count > 1 else 2]


class SensingMatrixSpec(OperatorSpec, frozen=True, kw_only=True, omit_defaults=True):
    """`row_count` patterns that every channel shares, on the full image or on each block.

    Blocks are in row-major order, and the image is padded with zeros to complete blocks.
    """

    row_count: PositiveInt = field(name="rows")
    channels: PositiveInt
    block: Annotated[int, Meta(ge=1, le=MAX_BLOCK_SIZE)] | None
    omitted: tuple[NonNegativeInt, ...] = ()
    """Increasing indices into one channel's measurements that every channel leaves out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_value_count(self)
        total_count = self.row_count * self.block_count
        if self.measurement_count < 1 or (np.diff([-1, *self.omitted, total_count]) <= 0).any():
            raise DmpcsError(
                f"omitted has {len(self.omitted):,} indices, expected fewer than {total_count:,},"
                f" increasing from 0 to at most {total_count - 1}"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._get_shape(self.channels)

    @property
    def pattern_shape(self) -> tuple[int, int]:
        return (self.block, self.block) if self.block else (self.height, self.width)

    @property
    def pattern_count(self) -> int:
        return self.row_count

    @property
    def is_per_channel(self) -> bool:
        return True

    @property
    def block_count(self) -> int:
        return math.prod(compute_grid_shape(self.shape, self.pattern_shape))

    @property
    def measurement_count(self) -> int:
        return (self.row_count * self.block_count - len(self.omitted)) * self.channels

    def compute_retained_indices(self) -> Tensor:
        """Return the indices into one channel's measurements that are not omitted."""
        indices = np.arange(self.row_count * self.block_count)
        return from_numpy(np.delete(indices, list(self.omitted)))

    def build_channel_operator(self) -> LinearOperator:
        """Return the operator of one channel, on the CPU."""
        raise NotImplementedError

    def build(self) -> ImageOperator:
        return PerChannelOperator(self.build_channel_operator(), self.channels, self.capability)


def compute_grid_shape(shape: Sequence[int], block_shape: Sequence[int]) -> tuple[int, int]:
    """Return the rows and columns of blocks that cover `shape`, including partial blocks."""
    return -(-shape[0] // block_shape[0]), -(-shape[1] // block_shape[1])


def validate_value_count(spec: OperatorSpec) -> None:
    """Raise `DmpcsError` if the measurements or the image of `spec` are too large to hold."""
    if (value_count := max(spec.measurement_count, math.prod(spec.shape))) > MAX_MEASUREMENT_COUNT:
        raise DmpcsError(
            f"the operator has {value_count:,} measurements or image values,"
            f" over the limit of {MAX_MEASUREMENT_COUNT:,}"
        )


def validate_sampling_rate(sampling_rate: float) -> None:
    """Raise `DmpcsError` unless `sampling_rate` is in (0, 1]."""
    if not 0 < sampling_rate <= 1:
        raise DmpcsError(f"rate is {sampling_rate:g}, expected above 0 and at most 1 (0.1 is 10%)")


def validate_seed(seed: int) -> None:
    """Raise `DmpcsError` unless `seed` fits in 32 unsigned bits."""
    if not 0 <= seed <= _MAX_SEED:
        raise DmpcsError(f"seed is {seed}, expected an integer from 0 to {_MAX_SEED}")


def compute_measurement_count(sampling_rate: float, value_count: int) -> int:
    """Return the number of measurements of `value_count` values at `sampling_rate`; at least 1."""
    validate_sampling_rate(sampling_rate)
    return max(1, round(sampling_rate * value_count))
