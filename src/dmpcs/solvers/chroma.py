"""Luma-guided denoising of chroma channels that are sampled jointly with the luma."""

import math

import torch
from torch import Tensor

from dmpcs.models.base import SpectralDenoiser
from dmpcs.solvers.multiscale import compute_passband_shape
from dmpcs.solvers.oamp import build_input_transform
from dmpcs.solvers.problem import RowOrthogonalProblem

# A relative bandwidth is a bandwidth over the square root of the sampling rate.
# Chosen on validation images.
_CHROMA_BANDWIDTH_FRACTION = 0.55
_MAX_RELATIVE_BANDWIDTHS = (1.5, 1.1)


def denoise_chroma(
    problem: RowOrthogonalProblem,
    denoiser: SpectralDenoiser | None,
    tau: Tensor,
    noisy: Tensor,
    luma: Tensor,
    relative_bandwidth: float,
    iteration: int,
) -> Tensor:
    """Return `luma` and the denoised chroma of `noisy`, as (batch, channel, height, width).

    `luma` is (batch, height, width) DCT coefficients that were denoised at `relative_bandwidth`.
    """
    operator = problem.gram.operator
    if denoiser is None or operator.input_shape[0] == 1:
        return luma[:, None]
    channels, guide = [luma], luma / problem.gram.contrasts[:, :1, None]
    for index, limit in enumerate(_MAX_RELATIVE_BANDWIDTHS, 1):
        bandwidth = min(_CHROMA_BANDWIDTH_FRACTION * relative_bandwidth, limit)
        shape = compute_passband_shape(noisy.shape, bandwidth * math.sqrt(operator.sampling_rate))
        transform = build_input_transform(problem, tau, noisy, shape, iteration, index)
        channels.append(transform.denoise(denoiser, noisy[:, index], guide))
    return torch.stack(channels, 1)
