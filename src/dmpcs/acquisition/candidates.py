"""The patterns that the options select, and those that they are commonly confused with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from msgspec import structs

from dmpcs.acquisition.hypotheses import PatternCandidate
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.hadamard_orders import HADAMARD_ORDERS, SQUARE_HADAMARD_ORDERS
from dmpcs.operators.specs import OperatorSpec, compute_grid_shape
from dmpcs.operators.subsampled import HadamardSpec

_DEFAULT_ORDER_ADVANTAGE = 4.0  # In nats.


def _list_hadamard_variants(
    config: OperatorConfig, shape: tuple[int, int]
) -> Iterator[tuple[OperatorConfig, str, bool]]:
    """Yield configurations, their options, and whether the user's options allow them."""
    for form in config.convert_order(shape):
        yield replace(config, order_form=form), f"--order {form}:FILE", True
    # A transposed image is not an error, and cannot be detected.
    is_transposable = shape[0] == shape[1] and not config.block
    for layout in [config.layout] if is_transposable else [config.layout, config.other_layout]:
        suffix = "" if layout == config.layout else f" --layout {layout}"
        if suffix and config.order is not None:
            yield replace(config, layout=layout), suffix.strip(), False
        for order in SQUARE_HADAMARD_ORDERS if is_transposable else HADAMARD_ORDERS:
            variant = replace(config, order=order, order_form=None, layout=layout)
            yield variant, f"--order {order}{suffix}", config.order is None


def _encode_order(spec: OperatorSpec) -> bytes:
    return cast(HadamardSpec, spec).compute_indices().tobytes()


def crop_to_complete_blocks(
    values: np.ndarray, candidates: Sequence[PatternCandidate]
) -> tuple[np.ndarray, list[PatternCandidate]]:
    """Return (channel, block, value) `values` and `candidates` without partial blocks.

    The scores model complete blocks. An image that has none is returned unchanged.
    """
    spec = candidates[0].spec
    rows, columns = (
        size // side for size, side in zip(spec.shape, spec.pattern_shape, strict=True)
    )
    if rows * columns in (0, values.shape[1]):
        return values, list(candidates)
    grid = values.reshape(len(values), *compute_grid_shape(spec.shape, spec.pattern_shape), -1)
    size = {"height": rows * spec.pattern_shape[0], "width": columns * spec.pattern_shape[1]}
    cropped = [replace(c, spec=structs.replace(c.spec, **size)) for c in candidates]
    return grid[:, :rows, :columns].reshape(len(values), rows * columns, -1), cropped


def list_candidates(
    config: OperatorConfig, shape: tuple[int, int], max_count: int
) -> list[PatternCandidate]:
    """Return candidates of up to `max_count` patterns. `config` states the first one."""
    max_count = min(max_count, config.get_max_row_count(shape))
    candidates = [PatternCandidate(config.build_spec_for_row_count(shape, max_count))]
    if config.kind == "hadamard":
        known_orders = {_encode_order(candidates[0].spec)}
        for variant, options, is_allowed in _list_hadamard_variants(config, shape):
            spec = variant.build_spec_for_row_count(
                shape, min(max_count, variant.get_max_row_count(shape))
            )
            penalty = _DEFAULT_ORDER_ADVANTAGE + 0.01 * len(candidates)
            if (order := _encode_order(spec)) not in known_orders:
                known_orders.add(order)
                candidates.append(PatternCandidate(spec, options, is_allowed, penalty))
    elif config.kind == "matrix" and (
        config.block or (config.is_flattened and shape[0] != shape[1])
    ):
        spec = replace(config, layout=config.other_layout).build_spec_for_row_count(
            shape, max_count
        )
        candidates.append(PatternCandidate(spec, f"--layout {config.other_layout}", False))
    return candidates
