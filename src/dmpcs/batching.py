"""Reconstructing batches of measurements that share an operator."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice

import torch

from dmpcs.config import ReconstructionConfig
from dmpcs.io.model_selection import ModelSelector
from dmpcs.numerics.metrics import compute_psnr, compute_ssim, convert_mse_to_psnr
from dmpcs.operators.base import Capability
from dmpcs.operators.factory import get_shared_operator
from dmpcs.operators.specs import OperatorSpec
from dmpcs.results import Result
from dmpcs.runtime.devices import configure_allocator, get_max_batch_pixels, select_device
from dmpcs.runtime.memory import validate_memory
from dmpcs.runtime.torch_state import isolate_torch_state
from dmpcs.scoring import (
    IterationRecorder,
    ProgressCallback,
    ReconstructionRequest,
    convert_to_arrays,
    get_optional_item,
)
from dmpcs.solver_registry import SolverPlan, build_solver_plan
from dmpcs.solver_setup import build_solved_batch, is_joint_stack, start_solvers
from dmpcs.uncertainty.estimation import estimate_uncertainty, get_bytes_per_pixel
from dmpcs.uncertainty.simulation import REPLICATE_SHIFTS

# Measured peak memory of the networks' features and inputs, in addition to the solver's state.
_NETWORK_BYTES_PER_PIXEL = {
    Capability.ROW_ORTHOGONAL: 100,
    Capability.IID_GAUSSIAN: 100,
    Capability.GENERAL: 250,
}


@isolate_torch_state()
@torch.no_grad()
def _reconstruct_batch(
    requests: Sequence[ReconstructionRequest], plan: SolverPlan, on_step: ProgressCallback | None
) -> list[Result]:
    run_count = 1 + plan.config.uncertainty * len(REPLICATE_SHIFTS)
    start_time, recorder = time.perf_counter(), IterationRecorder(requests, on_step, run_count)
    measurements = [request.measurement for request in requests]
    noise_std, snapshots = start_solvers(plan, measurements)
    for snapshot in snapshots:
        if not plan.is_baseline:
            recorder.record(snapshot)
    images, squared_errors = snapshot.compute_estimate()
    arrays, stds = convert_to_arrays(images), None
    if plan.config.uncertainty:
        batch = build_solved_batch(plan, measurements, noise_std, images, recorder.report_progress)
        uncertainty = estimate_uncertainty(batch)
        stds = convert_to_arrays(uncertainty.std)
        squared_errors = uncertainty.merge_squared_error(squared_errors)
    seconds = (time.perf_counter() - start_time - recorder.excluded_seconds) / len(requests)

    noise_std = noise_std / noise_std.new_tensor([[r.measurement.noise_scale] for r in requests])
    rms = noise_std.square().mean(1).sqrt()
    overall_std = noise_std[:, 0].where((noise_std == noise_std[:, :1]).all(1), rms)
    config, (model, color_model, *_) = plan.config, (*plan.models, None, None)
    results = []
    for index, (request, image) in enumerate(zip(requests, arrays, strict=True)):
        measurement, squared_error = request.measurement, get_optional_item(squared_errors, index)
        estimated_psnr = None
        if squared_error is not None and not measurement.own_units:
            estimated_psnr = convert_mse_to_psnr(squared_error / image.size)
        result = Result(
            image=image,
            operator=measurement.operator.kind,
            rate=measurement.rate,
            noise=get_optional_item(overall_std, index),
            method=config.method,
            preset=None if plan.is_baseline else config.preset,
            weights=model.path.name if model else config.prior,
            weights_sha256=model.checksum if model else None,
            colour_weights=color_model.path.name if color_model else None,
            colour_weights_sha256=color_model.checksum if color_model else None,
            device=images.device.type,
            seconds=seconds,
            estimated_psnr=estimated_psnr,
            psnr=request.score_image(image, compute_psnr),
            ssim=request.score_image(image, compute_ssim),
            steps=recorder.build_records(index),
            corrections=measurement.corrections,
            channel_noise=noise_std[index].tolist() if is_joint_stack(measurement) else None,
            std=None if stds is None else stds[index],
        )
        results.append(result)
    return results


def _run_batches(
    requests: Iterator[ReconstructionRequest],
    batch_size: int,
    plan: SolverPlan,
    on_step: ProgressCallback | None,
) -> Iterator[Result]:
    """Yield the results of `requests`, halving `batch_size` whenever the GPU runs out of memory."""
    while batch := list(islice(requests, batch_size)):
        try:
            results = _reconstruct_batch(batch, plan, on_step)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            requests, batch_size = chain(batch, requests), len(batch) // 2
        else:
            yield from results


def _get_group_key(request: ReconstructionRequest) -> tuple[OperatorSpec, str | None, bool]:
    measurement = request.measurement
    return measurement.operator, measurement.channel_type, is_joint_stack(measurement)


def run_requests(
    requests: Iterable[ReconstructionRequest],
    config: ReconstructionConfig,
    device: str | torch.device = "auto",
    on_step: ProgressCallback | None = None,
) -> Iterator[Result]:
    """Yield the result of each of `requests`, in order.

    Consecutive requests with equal operators share one factorization, and run in batches.
    A stack is a batch of its own.
    """
    device = select_device(device)
    configure_allocator()
    for (spec, _, is_stack), group in groupby(requests, _get_group_key):
        network_bytes = _NETWORK_BYTES_PER_PIXEL[spec.capability] if config.uses_network else 0
        if config.uncertainty:
            network_bytes = max(network_bytes, get_bytes_per_pixel(spec.channel_count))
        validate_memory(spec.shape, device, network_bytes)
        with isolate_torch_state():
            selector = ModelSelector(config.weights, device)
            operator = get_shared_operator(spec, device)
            operator = operator.select_single_channel() if is_stack else operator
            plan = build_solver_plan(operator, config, selector)
        max_batch_size = get_max_batch_pixels(device) // (spec.height * spec.width)
        batch_size = 1 if is_stack else max(1, max_batch_size * plan.supports_batching)
        yield from _run_batches(group, batch_size, plan, on_step)
