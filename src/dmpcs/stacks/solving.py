"""Solving a stack's components on the batch axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dmpcs.operators.channels import ChannelType, keep_channels
from dmpcs.runtime.devices import get_max_batch_pixels
from dmpcs.solvers.assembly import Snapshot
from dmpcs.solvers.base import Estimate, run_solvers
from dmpcs.stacks.bands import decompose_bands
from dmpcs.stacks.base import Stack, StackDecomposition
from dmpcs.stacks.frames import decompose_frames
from dmpcs.stacks.noise import estimate_channel_noise_std


@dataclass(frozen=True)
class StackSnapshot(Snapshot):
    """One stack, whose components are on the batch axis of `runs`."""

    def _sum_energies(self, energies: Sequence[Tensor | None]) -> Tensor | None:
        pairs = zip(self.runs, energies, strict=True)
        scaled = [energy * run.problem.scale**2 for run, energy in pairs if energy is not None]
        # The base class divides by the number of runs, which makes this a mean over components.
        return torch.cat(scaled).mean(0) * len(scaled) if len(scaled) == len(self.runs) else None

    def compute_estimate(self) -> Estimate:
        """Return the merged stack. The components' errors do not predict its error."""
        images = [run.problem.denormalize(run.compute_estimate().images) for run in self.runs]
        return Estimate(self.merge_channels(torch.cat(images)[:, 0]).float()[None])

    def compute_denoiser_input(self) -> None:
        return None


def start_stack_solvers(
    stack: Stack, channel_type: ChannelType, stated_noise_std: Tensor | float | None, seed: int
) -> tuple[Tensor, Iterator[Snapshot]]:
    """Return the (1, channel) noise std of `stack`, and its iterations.

    `stated_noise_std` is a number or (channel, 1), or None to estimate each channel's. Baseline
    methods solve the channels separately.
    """
    plan = stack.plan
    if stated_noise_std is None:
        noise_std = estimate_channel_noise_std(stack, seed)
    else:
        noise_std = torch.ones_like(stack.measurements[:, :1]) * stated_noise_std
    if plan.is_baseline:
        decomposition = StackDecomposition(stack.measurements, noise_std, keep_channels)
    else:
        decompose = decompose_frames if channel_type == "frames" else decompose_bands
        decomposition = decompose(stack, noise_std)

    max_pixel_count = get_max_batch_pixels(noise_std.device)
    batch_size = max_pixel_count * plan.supports_batching // math.prod(stack.operator.input_shape)
    batches = (values.split(max(1, batch_size)) for values in decomposition[:2])
    problems = [*map(stack.build_problem, *batches)]
    iterations = run_solvers([plan.build_solver(p, 0) for p in problems], problems, seed)
    return noise_std.T, (StackSnapshot(runs, decomposition.merge_channels) for runs in iterations)
