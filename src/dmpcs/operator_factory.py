"""From the user's operator options to the spec for an image shape."""

import math
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from dmpcs.errors import DmpcsError
from dmpcs.io.arrays import ArraySource, read_array, split_source
from dmpcs.io.order_files import OrderForm, convert_order, read_order, split_order_form
from dmpcs.io.sampling_masks import SamplingSource
from dmpcs.io.sensing_matrices import build_matrix_spec, reshape_patterns
from dmpcs.operators.factory import SPEC_TYPES
from dmpcs.operators.hadamard_orders import HADAMARD_ORDERS, HadamardOrder
from dmpcs.operators.specs import (
    MAX_BLOCK_SIZE,
    OperatorSpec,
    SensingMatrixSpec,
    compute_measurement_count,
    validate_seed,
)
from dmpcs.operators.spectral_design import design_spectral_operator
from dmpcs.operators.subsampled import HadamardSpec, IndexedHadamardSpec

_OPERATOR_NAMES = [kind for kind in SPEC_TYPES if not kind.startswith(("matrix", "hadamard-"))]
_DEFAULT_SAMPLING_RATE = 0.1


@dataclass(frozen=True, eq=False)
class OperatorConfig:
    """The validated operator options of `dmpcs.sense`. A `shape` is an image's: HxW or HxWxC."""

    operator: str | None = None
    matrix: ArraySource | None = None
    block: int | None = None
    order: ArraySource | None = None
    layout: str = "row"
    seed: int = 0
    mask: ArraySource | None = None
    order_form: OrderForm | None = None
    """How to interpret an order file or array. `order` can also give it, as `FORM:FILE`."""

    def __post_init__(self) -> None:
        validate_seed(self.seed)
        if self.kind == "hadamard" and self.order is not None and not self.order_form:
            form, source = split_order_form(self.order)
            object.__setattr__(self, "order", source)
            object.__setattr__(self, "order_form", form)
        if self.operator not in (None, *_OPERATOR_NAMES):
            names = ", ".join(_OPERATOR_NAMES)
            raise DmpcsError(f"operator is {self.operator!r}, expected one of {names}")
        if self.operator and self.matrix is not None:
            raise DmpcsError("--operator and --matrix are both set, expected at most one")
        if self.order is not None and self.kind not in ("hadamard", "fourier"):
            raise DmpcsError(f"--order requires --operator hadamard or fourier, not {self.kind}")
        if self.mask is not None and self.kind not in ("fourier", "mask"):
            raise DmpcsError(f"--mask requires --operator fourier or mask, not {self.kind}")
        if self.mask is not None and self.order is not None:
            raise DmpcsError("--order and --mask are both set, expected at most one")
        if self.block is not None and self.kind == "spectral":
            raise DmpcsError("--block requires --matrix or an operator other than spectral")
        if self.block is not None and not 1 <= self.block <= MAX_BLOCK_SIZE:
            raise DmpcsError(f"block is {self.block}, expected a size from 1 to {MAX_BLOCK_SIZE}")
        if self.layout not in ("row", "column"):
            raise DmpcsError(f"layout is {self.layout!r}, expected row or column")
        if (
            self.layout == "column"
            and self.mask is None
            and self.kind not in ("matrix", "hadamard")
        ):
            raise DmpcsError(
                f"--layout requires --matrix, --mask or --operator hadamard, not {self.kind}"
            )

    @property
    def kind(self) -> str:
        """The operator's name, or `matrix`."""
        return "matrix" if self.matrix is not None else self.operator or "spectral"

    @property
    def named_order(self) -> HadamardOrder | None:
        """The Hadamard order, or None if it is a list."""
        order = "zigzag" if self.order is None else self.order
        return next((n for n in HADAMARD_ORDERS if isinstance(order, str) and n == order), None)

    @property
    def other_layout(self) -> str:
        return "row" if self.layout == "column" else "column"

    @property
    def is_flattened(self) -> bool:
        """Whether the operator is a matrix whose shape does not determine the pixel order."""
        return self.kind == "matrix" and self._custom_array.ndim <= 2

    @property
    def files(self) -> list[Path]:
        """The paths of the matrix, order or mask file."""
        is_named = self.sampling.named_order if self.sampling else self.named_order
        sources = [self.matrix, None if is_named else self.order, self.mask]
        return [split_source(source)[0] for source in sources if isinstance(source, str | PathLike)]

    @cached_property
    def sampling(self) -> SamplingSource | None:
        """The frequencies of `fourier` or the pixels of `mask`; None for other operators."""
        if self.kind not in ("fourier", "mask"):
            return None
        return SamplingSource(self.kind, self.order, self.mask, self.layout == "column", self.seed)

    @cached_property
    def _custom_array(self) -> np.ndarray:
        if self.matrix is not None:
            return read_array(self.matrix, "patterns", keep_sparse=True)
        assert self.order is not None
        if isinstance(self.order, str) and not self.files[0].exists():
            names = ", ".join(HADAMARD_ORDERS)
            raise DmpcsError(f"order is {self.order!r}, expected a file or one of {names}")
        return read_order(self.order)

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        """The stored shape of the user's matrix, or () if there is none."""
        return self._custom_array.shape if self.kind == "matrix" else ()

    def convert_order(self, shape: tuple[int, ...]) -> dict[OrderForm, np.ndarray]:
        """Return the natural rows of the user's order under each valid form, the default first."""
        if self.named_order:
            return {}
        height, width = self.get_pattern_shape(shape)
        pattern_shape = (width, height) if self.layout == "column" else (height, width)
        return convert_order(self._custom_array, pattern_shape, self.order_form)

    def get_pattern_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """Return (height, width) of one pattern for images of `shape`."""
        return (self.block, self.block) if self.block else (shape[0], shape[1])

    def _get_custom_rows(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return the user's patterns or row indices, one per row, if there are any."""
        if self.kind == "matrix":
            is_column_major = self.layout == "column"
            return reshape_patterns(
                self._custom_array, self.get_pattern_shape(shape), is_column_major
            )
        if self.sampling:
            return self.sampling.compute_listed_indices(self.get_pattern_shape(shape))
        return next(iter(self.convert_order(shape).values()), None)

    def get_max_row_count(self, shape: tuple[int, ...]) -> int:
        """Return the number of available patterns for images of `shape`."""
        rows = self._get_custom_rows(shape)
        return math.prod(self.get_pattern_shape(shape)) if rows is None else rows.shape[0]

    def get_max_sampling_rate(self, shape: tuple[int, ...]) -> float:
        """Return the number of available patterns over the pixel count of one."""
        return self.get_max_row_count(shape) / math.prod(self.get_pattern_shape(shape))

    def build_spec_for_rate(
        self, shape: tuple[int, ...], sampling_rate: float | None
    ) -> OperatorSpec:
        """Return the spec at `sampling_rate`. None means all custom patterns, or else 0.1."""
        if sampling_rate is None and self._get_custom_rows(shape) is not None:
            return self.build_spec_for_row_count(shape, self.get_max_row_count(shape))
        if self.mask is not None:
            raise DmpcsError("--mask and --rate are both set, expected at most one")
        rate = _DEFAULT_SAMPLING_RATE if sampling_rate is None else sampling_rate
        if self.kind == "spectral":
            return design_spectral_operator(shape, rate, self.seed)
        row_count = compute_measurement_count(rate, math.prod(self.get_pattern_shape(shape)))
        if row_count > (max_count := self.get_max_row_count(shape)):
            raise DmpcsError(
                f"rate {rate:g} needs {row_count:,} patterns, but there are {max_count:,}"
            )
        return self.build_spec_for_row_count(shape, row_count)

    def build_stack_spec(self, shape: tuple[int, ...], sampling_rate: float | None) -> OperatorSpec:
        """Return `build_spec_for_rate` with the same patterns for each band or frame."""
        if self.kind != "spectral":
            return self.build_spec_for_rate(shape, sampling_rate)
        gray_spec = self.build_spec_for_rate(shape[:2], sampling_rate)
        return structs.replace(gray_spec, stack_size=(*shape, 1)[2])

    def build_spec_for_row_count(self, shape: tuple[int, ...], row_count: int) -> SensingMatrixSpec:
        """Return the spec of the first `row_count` patterns, for any operator except `spectral`."""
        height, width, channel_count = (*map(int, shape), 1)[:3]
        fields: dict[str, Any] = {"height": height, "width": width, "channels": channel_count}
        fields |= {"row_count": row_count, "block": self.block}
        if self.sampling:
            return self.sampling.build_spec(fields, self.get_pattern_shape(shape))
        rows = self._get_custom_rows(shape)
        if self.kind == "hadamard":
            return self._build_hadamard_spec(fields, None if rows is None else rows[:row_count])
        if rows is not None:
            return build_matrix_spec(rows[:row_count], fields)
        spec_type: Any = SPEC_TYPES[self.kind]
        seed = {"seed": int(self.seed)} if "seed" in spec_type.__struct_fields__ else {}
        return spec_type(**fields, **seed)

    def _build_hadamard_spec(
        self, fields: dict[str, Any], row_indices: np.ndarray | None
    ) -> HadamardSpec:
        def build_spec(fields: dict[str, Any], row_indices: np.ndarray | None) -> HadamardSpec:
            if row_indices is None:
                return HadamardSpec(**fields, order=self.named_order or "natural")
            return IndexedHadamardSpec(**fields, order="natural", row_indices=row_indices)

        if self.layout == "row":
            return build_spec(fields, row_indices)
        transposed = build_spec(
            fields | {"height": fields["width"], "width": fields["height"]}, row_indices
        )
        pattern_width, pattern_height = transposed.pattern_shape
        columns, rows = np.divmod(transposed.compute_indices(), pattern_height)
        return build_spec(fields, (rows * pattern_width + columns).astype(np.int32))
