"""Denoisers for white noise, and the DDPM schedule that makes one a diffusion model."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, pad

from dmpcs.models.base import WhiteNoiseDenoiser
from dmpcs.numerics.transforms import idct

_WINDOW = 8


@dataclass(frozen=True)
class DiffusionModel:
    """A denoiser and its noise schedule."""

    denoise: WhiteNoiseDenoiser
    sigmas: Tensor
    """The noise std at each timestep, in pixel units. It is 0 at timestep 0."""


def find_nearest_timestep(sigmas: Tensor, sigma: Tensor) -> Tensor:
    """Return the timestep, from 1, whose entry of the 1-D `sigmas` is nearest to each `sigma`."""
    return torch.bucketize(sigma, (sigmas[1:-1] * sigmas[2:]).sqrt()) + 1


def compute_sigmas(alpha_bars: Tensor) -> Tensor:
    """Return the noise std for each of the 1-D `alpha_bars`, halved to map -1..1 to pixel units."""
    return pad(((1 - alpha_bars) / alpha_bars.clamp(min=1e-8)).sqrt().float() / 2, (1, 0))


def compute_ddpm_sigmas(device: torch.device) -> Tensor:
    """Return the sigmas of the linear schedule of Ho et al. (2020), on `device`."""
    return compute_sigmas((1 - torch.linspace(1e-4, 0.02, 1000, device=device)).cumprod(0))


def apply_garrote_threshold(noisy: Tensor, sigma: Tensor, delta: float) -> Tensor:
    """Shrink the DCT of every 8x8 window by Breiman's garrote, and average the windows.

    `noisy` is (batch, height, width), and its noise std `sigma` is (batch, 1, 1). The threshold
    rises as the sampling rate `delta` falls.
    """
    squared_threshold = 2 * math.log(1 + 1 / delta) * sigma[:, None] ** 2
    cosines = idct(torch.eye(_WINDOW**2, device=noisy.device).view(-1, 1, _WINDOW, _WINDOW))
    spectra = conv2d(pad(noisy[:, None], (_WINDOW - 1,) * 4), cosines)
    gain = (1 - squared_threshold / spectra**2).clamp(min=0)
    return conv_transpose2d(spectra * gain, cosines, padding=_WINDOW - 1)[:, 0] / _WINDOW**2
