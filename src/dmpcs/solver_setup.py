"""From a batch of measurements and a plan to running solvers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dmpcs.measurement import Measurement
from dmpcs.solver_registry import SolverPlan
from dmpcs.solvers.assembly import Snapshot
from dmpcs.solvers.base import run_solvers
from dmpcs.stacks.base import Stack
from dmpcs.stacks.solving import start_stack_solvers
from dmpcs.uncertainty.base import SolvedBatch

_SOLVER_SEED = 0  # Fixed, so that a measurement always gives the same image.


def is_joint_stack(measurement: Measurement) -> bool:
    """Return whether the channels of `measurement` are solved as a stack.

    Uncalibrated colors count as bands, because opponent colors assume equal gains.
    """
    has_unknown_gains = measurement.own_units and measurement.channel_type == "rgb"
    return (measurement.is_stack or has_unknown_gains) and measurement.operator.is_per_channel


def _stack_measurements(measurements: Sequence[Measurement], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack([item.y for item in measurements])).to(device).double()


def start_solvers(
    plan: SolverPlan, measurements: Sequence[Measurement], known_std: Tensor | None = None
) -> tuple[Tensor, Iterator[Snapshot]]:
    """Return the (batch, component) noise std (NaN if unknown and unused), and the iterations.

    `known_std`, (batch, 1) or (channel, 1) for a stack, replaces the measurements' noise level.
    """
    device, channel_type = plan.selector.device, measurements[0].channel_type
    assert channel_type
    y = _stack_measurements(measurements, device)
    if is_joint_stack(first := measurements[0]):
        channels = y.view(first.operator.channel_count, -1)
        ((operator, _),) = plan.operator.decompose(channels, "gray").components
        stack = Stack(operator, channels, plan)
        stated_std = None if first.noise is None else first.noise * first.noise_scale
        channel_std = stated_std if known_std is None else known_std
        return start_stack_solvers(stack, channel_type, channel_std, _SOLVER_SEED)
    components, merge_channels = plan.operator.decompose(y, channel_type)
    stated = [
        [math.nan if m.noise is None else m.noise * m.noise_scale] * len(components)
        for m in measurements
    ]
    noise_std = torch.tensor(stated, dtype=torch.float64, device=device)
    if known_std is not None:
        noise_std = known_std.expand_as(noise_std)
    elif any(measurement.noise is None for measurement in measurements):
        estimate = plan.estimate_noise_std(components, _SOLVER_SEED)
        noise_std = noise_std if estimate is None else estimate.where(noise_std.isnan(), noise_std)
    problems = [*map(plan.build_problem, components, noise_std.nan_to_num(0).split(1, 1))]
    solvers = [plan.build_solver(problem, index) for index, problem in enumerate(problems)]
    iterations = run_solvers(solvers, problems, _SOLVER_SEED, plan.is_guided)
    return noise_std, (Snapshot(runs, merge_channels) for runs in iterations)


def build_solved_batch(
    plan: SolverPlan,
    measurements: Sequence[Measurement],
    noise_std: Tensor,
    images: Tensor,
    on_iteration: Callable[[Snapshot], None] = lambda _: None,
) -> SolvedBatch:
    """Describe the run of `start_solvers` that returned `noise_std` and ended in `images`.

    `on_iteration` receives each iteration of a repeated reconstruction.
    """

    def reconstruct(y: Tensor, known_std: Tensor) -> Tensor:
        pairs = zip(measurements, y.cpu().numpy(), strict=True)
        _, snapshots = start_solvers(plan, [replace(m, y=row) for m, row in pairs], known_std)
        for snapshot in snapshots:
            on_iteration(snapshot)
        return snapshot.compute_estimate().images

    y, first = _stack_measurements(measurements, images.device), measurements[0]
    if is_joint_stack(first):
        return SolvedBatch(plan, y, "gray", noise_std.T, images, reconstruct)
    assert first.channel_type
    rms_std = noise_std.square().mean(1, keepdim=True).sqrt()
    return SolvedBatch(plan, y, first.channel_type, rms_std, images, reconstruct)
