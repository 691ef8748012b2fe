"""The registry of operator kinds, and `build_operator`."""

from functools import lru_cache
from typing import get_args

import torch

from dmpcs.errors import DmpcsError
from dmpcs.operators.channels import ImageOperator
from dmpcs.operators.dense import ExplicitMatrixSpec, GaussianSpec
from dmpcs.operators.fourier import FourierSpec
from dmpcs.operators.pixel_mask import PixelMaskSpec
from dmpcs.operators.sparse import SparseMatrixSpec
from dmpcs.operators.specs import OperatorSpec
from dmpcs.operators.spectral import SpectralSpec
from dmpcs.operators.subsampled import DctSpec, HadamardSpec, IndexedHadamardSpec
from dmpcs.runtime.devices import select_device
from dmpcs.runtime.torch_state import isolate_torch_state

StoredOperatorSpec = (
    SpectralSpec
    | GaussianSpec
    | HadamardSpec
    | IndexedHadamardSpec
    | DctSpec
    | FourierSpec
    | PixelMaskSpec
    | ExplicitMatrixSpec
    | SparseMatrixSpec
)
"""Every spec that a file can hold. Adding a spec here registers its operator."""

SPEC_TYPES: dict[str, type[OperatorSpec]] = {
    spec_type.__struct_config__.tag: spec_type for spec_type in get_args(StoredOperatorSpec)
}


def build_operator(spec: OperatorSpec, device: str | torch.device = "cpu") -> ImageOperator:
    """Return the `LinearOperator` that took a measurement.

    Args:
        spec: `measurement.operator`.
        device: `cpu`, `cuda`, `auto` or a `torch.device`.

    The operator maps (batch, channel, height, width) images to (batch, measurement_count), in
    the order and the units of `measurement.y`.
    """
    if not isinstance(spec, OperatorSpec):
        raise DmpcsError(f"spec is a {type(spec).__name__}, expected `measurement.operator`")
    with isolate_torch_state():
        operator = spec.build().to(select_device(device))
    operator.spec = spec
    return operator


@lru_cache(maxsize=1)
def get_shared_operator(spec: OperatorSpec, device: torch.device) -> ImageOperator:
    """Return `build_operator(spec, device)`, reusing the last one, with its factorizations."""
    return build_operator(spec, device)
