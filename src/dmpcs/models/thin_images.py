"""Extending a thin image to a size at which its noise looks like noise.

Mirror padding repeats a row's noise along with its signal, and the network preserves the
resulting stripes as edges. Here the signal is mirrored, and the noise is made two-dimensional.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from dmpcs.numerics.linalg import create_generator
from dmpcs.numerics.spectrum import Spectrum
from dmpcs.numerics.transforms import compute_radial_frequency

# Chosen on validation images.
_MIN_SIZE = 16
_EXTENDED_SIZE = 16


@lru_cache(maxsize=16)
def _get_unit_noise(height: int, width: int, device: torch.device) -> Tensor:
    """Return fixed noise, so that the denoiser is a deterministic function."""
    return torch.randn(height, width, generator=create_generator(0)).to(device)


def compute_repeat_counts(height: int, width: int) -> tuple[int, int]:
    """Return the mirrored copies that each axis needs, which is (1, 1) unless the image is thin."""
    size = min(height, width)
    is_thin = size < _MIN_SIZE and 2 * size <= max(height, width)
    count = math.ceil(_EXTENDED_SIZE / size) if is_thin else 1
    return (count, 1) if height < width else (1, count)


def extend_coefficients(
    coefficients: Tensor, repeat_counts: tuple[int, int], noise_spectrum: Spectrum | None = None
) -> Tensor:
    """Return the DCT of the mirrored copies of (batch, height, width) DCT `coefficients`.

    The frequencies that mirroring leaves empty get noise of `noise_spectrum`, if it is given.
    """
    batch_size, device = len(coefficients), coefficients.device
    height, width = (a * b for a, b in zip(coefficients.shape[1:], repeat_counts, strict=True))
    extended = coefficients.new_zeros(batch_size, height, width)
    if noise_spectrum:
        noise_std = noise_spectrum(compute_radial_frequency(height, width, device)[None]).sqrt()
        extended = extended + noise_std * _get_unit_noise(height, width, device)
    extended[:, :: repeat_counts[0], :: repeat_counts[1]] = coefficients
    return extended * math.sqrt(math.prod(repeat_counts))


def reduce_coefficients(extended: Tensor, repeat_counts: tuple[int, int]) -> Tensor:
    """Invert `extend_coefficients`, which averages the mirrored copies."""
    coefficients = extended[:, :: repeat_counts[0], :: repeat_counts[1]]
    return coefficients / math.sqrt(math.prod(repeat_counts))
