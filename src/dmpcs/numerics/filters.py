"""Spatial filters."""

import math

import torch
from torch import Tensor

from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct


def apply_gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Blur the last two axes of `images` by `sigma` pixels, with symmetric boundaries."""
    frequency = compute_radial_frequency(images.shape[-2], images.shape[-1], images.device)
    return idct(dct(images) * torch.exp(-0.5 * (math.pi * sigma * frequency) ** 2))


def compute_local_power(images: Tensor, sigma: float) -> Tensor:
    """Return the mean square of `images` in a Gaussian window of `sigma` pixels."""
    return apply_gaussian_blur(images.square(), sigma).clamp(min=0)
