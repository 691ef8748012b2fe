"""A short-time Fourier filter for periodic texture, whose output is an input of the U-Net.

Texture below the per-pixel noise level is a peak of the local spectrum. A small network is slow
to learn this, and is about 0.2 dB worse without it.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

_WINDOW = 32
_HOP = _WINDOW // 2
_THRESHOLD = 3.0  # The gain is 0.5 at this multiple of the noise power.


def _smooth_over_windows(power: Tensor) -> Tensor:
    power = pad(power, (0, 0, 0, 0, 1, 1, 1, 1))
    power = power[:, :-2] + 2 * power[:, 1:-1] + power[:, 2:]
    return (power[:, :, :-2] + 2 * power[:, :, 1:-1] + power[:, :, 2:]) / 16


def filter_spectral_peaks(x: Tensor) -> Tensor:
    """Keep the local frequencies of `x` whose power exceeds its white noise of variance 1.

    `x` is (batch, height, width), with sizes that are multiples of 16 and at least 32.
    """
    taper = torch.sin(math.pi * (torch.arange(_WINDOW, device=x.device) + 0.5) / _WINDOW)
    taper = taper[:, None] * taper
    windows = pad(x, (_HOP,) * 4, mode="reflect").unfold(1, _WINDOW, _HOP).unfold(2, _WINDOW, _HOP)
    spectra = torch.fft.rfft2(windows * taper)
    power = _smooth_over_windows((spectra.real**2 + spectra.imag**2) / _HOP**2) ** 3
    filtered = torch.fft.irfft2(spectra * (power / (power + _THRESHOLD**3))) * taper
    rows = filtered[:, 1:, :, :_HOP] + filtered[:, :-1, :, _HOP:]
    blocks = rows[:, :, 1:, :, :_HOP] + rows[:, :, :-1, :, _HOP:]
    return blocks.transpose(2, 3).reshape_as(x)
