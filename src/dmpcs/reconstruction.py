"""`reconstruct`: from measurements to images and reports."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Number
from os import PathLike
from typing import Any, overload

import numpy as np
import torch

from dmpcs.batching import run_requests
from dmpcs.config import ReconstructionConfig
from dmpcs.errors import DmpcsError
from dmpcs.io.model_selection import WeightsSource, convert_to_paths
from dmpcs.measurement import Measurement, load
from dmpcs.numerics.conversion import convert_to_numpy
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.external import build_external_spec
from dmpcs.results import Result
from dmpcs.runtime.torch_state import isolate_torch_state
from dmpcs.scoring import ProgressCallback, ReconstructionRequest
from dmpcs.sensing import ImageLike, convert_to_image

MeasurementLike = Measurement | str | PathLike[str] | np.ndarray | torch.Tensor


def _load_measurement(source: object) -> Measurement:
    if isinstance(source, Measurement):
        return source
    if isinstance(source, str | PathLike):
        return load(source)
    raise DmpcsError(
        f"measurement is a {type(source).__name__}, expected a Measurement or a path:"
        " an array needs `operator`"
    )


def _wrap_arrays(
    arrays: Sequence[Any], operator: LinearOperator, noise_std: float | None
) -> list[Measurement]:
    """Return a `Measurement` for each (measurement_count,) or (1, measurement_count) array."""
    like = torch.empty(0, device=arrays[0].device if torch.is_tensor(arrays[0]) else "cpu")
    with isolate_torch_state():
        spec = build_external_spec(operator, like)
    measurements = []
    for array in map(convert_to_numpy, arrays):
        y = array[0] if array.ndim == 2 and len(array) == 1 else array
        y = y.astype(np.float64) if y.dtype.kind in "iu" else y
        measurements.append(Measurement(y, spec, noise_std, bits=32))
    return measurements


def _run_grouped(requests: Sequence[ReconstructionRequest], *arguments: Any) -> list[Result]:
    """Run requests with equal operators consecutively, and return results in the given order."""
    groups = defaultdict(list)
    for index, request in enumerate(requests):
        groups[request.measurement.operator].append(index)
    order = [index for group in groups.values() for index in group]
    results = dict(zip(order, run_requests([requests[i] for i in order], *arguments), strict=True))
    return [results[index] for index in range(len(requests))]


@overload
def reconstruct(measurement: MeasurementLike, method: str = ..., **options: Any) -> Result: ...
@overload
def reconstruct(
    measurement: list[Any] | tuple[Any, ...], method: str = ..., **options: Any
) -> list[Result]: ...
def reconstruct(  # type: ignore[misc]
    measurement: MeasurementLike | Sequence[MeasurementLike],
    method: str = "auto",
    *,
    operator: LinearOperator | None = None,
    noise: float | None = None,
    preset: str = "balanced",
    steps: int | None = None,
    weights: WeightsSource = None,
    prior: str | PathLike[str] | None = None,
    uncertainty: bool = False,
    device: str | torch.device = "auto",
    reference: ImageLike | Sequence[ImageLike | None] | None = None,
    on_step: ProgressCallback | None = None,
) -> Result | list[Result]:
    """Reconstruct an image from its measurements, or a list of images from a list.

    Args:
        measurement: A `Measurement` or the path of its file. With `operator`, an array or tensor
            of shape (measurement_count,) or (1, measurement_count); more rows act as a list.
        method: `dmp`, `dun`, `amp`, `tv`, `linear`, `inverse` or `dgi`. `auto` selects by
            operator and preset.
        operator: The `LinearOperator` that produced an array of measurements.
        noise: With `operator`, the standard deviation of each measurement's noise, in the
            measurements' units. The default is to estimate it.
        preset: `fast`, `balanced` or `best`: the trade-off between time and quality.
        steps: The number of iterations, instead of the preset's.
        weights: Weights files to use instead of the bundled ones of the same kind.
        prior: A diffusers model's name or directory, for `dmp` on the `gaussian` operator.
        uncertainty: Whether to compute `Result.std`, and `estimated_psnr` for every operator. It
            takes three more reconstructions.
        device: `auto`, `cpu`, `cuda` or a `torch.device`.
        reference: The HxW or HxWxC ground truth, for scoring only; a list for a list.
        on_step: Called after each iteration with the completed and the total iteration counts.
    """
    config = ReconstructionConfig(
        method, preset, steps, convert_to_paths(weights), str(prior) if prior else None, uncertainty
    )
    given: Any = measurement
    is_matrix = getattr(given, "ndim", 0) == 2 and len(given) > 1
    is_list = is_matrix or (
        isinstance(given, list | tuple) and not (given and isinstance(given[0], Number))
    )
    sources = list(given) if is_list else [given]
    if operator is None and noise is not None:
        raise DmpcsError(
            "noise is set without operator: use dataclasses.replace(measurement, noise=...)"
        )
    if operator is None or not sources:
        measurements = [*map(_load_measurement, sources)]
    else:
        measurements = _wrap_arrays(sources, operator, noise)
    references: Any = reference if is_list and reference is not None else [reference] * len(sources)
    if not isinstance(references, list | tuple) or len(references) != len(sources):
        raise DmpcsError(f"reference is not a list of {len(sources)} images, one per measurement")
    requests = [
        ReconstructionRequest(
            item, None if image is None else convert_to_image(image, item.channel_type).pixels
        )
        for item, image in zip(measurements, references, strict=True)
    ]
    results = _run_grouped(requests, config, device, on_step)
    return results if is_list else results[0]
