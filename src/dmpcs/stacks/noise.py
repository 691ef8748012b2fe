"""Estimating the noise of each channel of a stack.

What neighboring channels cannot predict is noise, unless it has the spectrum of an image or is
confined to a small region. This follows each band's own level, so noise that grows with the photon
count needs no model.
"""

import torch
from torch import Tensor

from dmpcs.numerics.linalg import compute_mean_square
from dmpcs.operators.channels import Component
from dmpcs.stacks.base import Stack
from dmpcs.stacks.lines import compute_diffuse_fraction

_NEIGHBOR_COUNT = 16
_MEASUREMENTS_PER_NEIGHBOR = 8
_BANDS_PER_STRIDE = 128  # A spectrometer that oversamples has correlated noise in adjacent bands.
_RIDGE = 1e-10
_DEBIASING_COUNT = 8
_MAX_DIRECT_COUNT = 6  # The number of channels that may get the plan's slow estimator.
_WHITE_NOISE_RATIO = 0.75  # The least power in the noise band, over the mean, of white noise.


def _regress_on_neighbors(centered: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's residual, and the (channel, 1) part of its variance that is its own."""
    channel_count, measurement_count = centered.shape
    neighbor_count = min(
        _NEIGHBOR_COUNT, channel_count - 1, measurement_count // _MEASUREMENTS_PER_NEIGHBOR
    )
    stride = max(1, channel_count // _BANDS_PER_STRIDE)
    channels = torch.arange(channel_count, device=centered.device)[:, None]
    # Each window has `neighbor_count` + 1 channels, and stays inside the stack.
    last_start = (channel_count - 1 - channels % stride) // stride - neighbor_count
    starts = (channels // stride - neighbor_count // 2).minimum(last_start).clamp(min=0)
    windows = (starts + channels[: neighbor_count + 1].T) * stride + channels % stride
    neighbors = windows[windows != channels].view(channel_count, neighbor_count)

    norms = centered.norm(dim=1, keepdim=True)
    unit = (centered / norms).nan_to_num(0)
    correlation = unit @ unit.T
    normal_matrices = correlation[neighbors[:, :, None], neighbors[:, None]]
    normal_matrices.diagonal(dim1=1, dim2=2).add_(_RIDGE)
    weights = torch.linalg.solve(normal_matrices, correlation.gather(1, neighbors))
    residual = unit - torch.zeros_like(correlation).scatter(1, neighbors, weights) @ unit

    variance = total = residual.square().sum(1) / (measurement_count - neighbor_count)
    for _ in range(_DEBIASING_COUNT):
        predicted = variance + (weights**2 * variance[neighbors]).sum(1)
        variance = (variance * total / predicted).nan_to_num(0)
    return residual * norms, variance[:, None] * norms**2


def estimate_channel_noise_std(stack: Stack, seed: int) -> Tensor:
    """Return the (channel, 1) standard deviation of the noise, in the measurements' units."""
    centered, _ = stack.center_measurements(torch.zeros_like(stack.measurements[:, :1]))
    residual, variance = _regress_on_neighbors(centered)
    unit_residual = (residual * compute_mean_square(residual).rsqrt()).nan_to_num(0).float()
    noise_fraction = stack.gram.estimate_noise_band_power(unit_residual)
    # With few channels, the regression cannot tell whose noise a residual is.
    has_signal = (noise_fraction < _WHITE_NOISE_RATIO) | (len(centered) <= _MAX_DIRECT_COUNT)
    has_signal &= variance > 0
    diffuse_fraction = compute_diffuse_fraction(stack.gram, unit_residual)
    upper_bound = (variance * noise_fraction.where(has_signal, 1).minimum(diffuse_fraction)).sqrt()
    if not (count := int(has_signal.sum())):
        return upper_bound

    # Of more channels, a sample shows by what factor the upper bound is too high.
    positions = torch.linspace(0, count - 1, min(count, _MAX_DIRECT_COUNT)).round().long()
    indices = has_signal.nonzero()[positions, 0]
    component = Component(stack.operator, stack.measurements[indices])
    direct = stack.plan.estimate_noise_std([component], seed)
    if direct is None:
        return upper_bound
    factors = (direct / upper_bound[indices]).nan_to_num(1).clamp(max=1)
    noise_std = upper_bound.where(~has_signal, upper_bound * factors.median())
    return noise_std.index_copy(0, indices, upper_bound[indices] * factors)
