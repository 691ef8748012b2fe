"""Preparing a denoiser's input: cropping the spectrum, flipping, and adjusting the contrast."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from dmpcs.models.base import SpectralDenoiser
from dmpcs.numerics.spectrum import Spectrum, compute_natural_image_spectrum
from dmpcs.numerics.transforms import dct, idct

DIHEDRAL_ORDER = (0, 7, 1, 6, 2, 5, 3, 4)
"""The 8 flips. Bit 0 reverses the rows, bit 1 reverses the columns, and bit 2 transposes."""

_CROSSOVER_RANGE = (0.1, 1.6)  # The crossover frequencies that the denoiser was trained on.
_MAX_RELATIVE_CHANGE = 1.2


def compute_passband_shape(
    shape: tuple[int, ...], bandwidth: float, multiple: int = 32
) -> tuple[int, int]:
    """Return at least `bandwidth` times `shape[-2:]`, with the longer size a `multiple`."""
    height, width = shape[-2:]
    longest = max(height, width)
    size = min(longest, multiple * math.ceil(bandwidth * longest / multiple))
    return math.ceil(height * size / longest), math.ceil(width * size / longest)


class DenoiserInputTransform:
    """Maps one channel's DCT coefficients to a smaller, flipped image for the denoiser.

    Args:
        like: (batch, height, width) coefficients, for their shape and device.
        noise_spectrum: Their noise, which is white below `cutoff_frequency`.
        passband_shape: The rows and columns of lowest frequencies to keep.
        iteration: Selects the flip, so that averaging iterations is also self-ensembling.
        contrast: The channel's standard deviation relative to the normalized one.
    """

    def __init__(
        self,
        like: Tensor,
        noise_spectrum: Spectrum,
        passband_shape: tuple[int, int],
        iteration: int,
        cutoff_frequency: float = 0,
        contrast: Tensor | float = 1.0,
    ) -> None:
        self._shape, self._passband_shape = like.shape[1:], passband_shape
        self._noise_spectrum = noise_spectrum
        self._scale_factor = math.sqrt(math.prod(passband_shape) / math.prod(self._shape))
        flip = DIHEDRAL_ORDER[iteration % len(DIHEDRAL_ORDER)]
        self._is_transposed = bool(flip & 4)
        row_signs, column_signs = (
            1.0 - 2 * (torch.arange(size, device=like.device) & (flip >> bit) & 1)
            for bit, size in enumerate(passband_shape)
        )
        self._signs = row_signs[:, None] * column_signs if flip & 3 else 1.0
        # For an image that is much smoother or rougher than a photograph, the gain moves the
        # crossover frequency back into the trained range.
        limits = torch.linspace(*_CROSSOVER_RANGE, 2, device=like.device)[None, None]
        noise = noise_spectrum((limits * self._scale_factor).clamp(min=cutoff_frequency + 1e-4))
        max_gain, min_gain = (
            (compute_natural_image_spectrum(limits) / noise).detach().sqrt().chunk(2, 2)
        )
        self._gain = min_gain.clamp(min=self._scale_factor / contrast).minimum(max_gain)

    def compute_noise_spectrum(self, frequency: Tensor) -> Tensor:
        """Return the noise variance at each `frequency` of the downsampled image."""
        return self._noise_spectrum(frequency * self._scale_factor) * self._gain**2

    def downsample(self, coefficients: Tensor, gain: float | None = None) -> Tensor:
        """Crop, flip and scale (batch, height, width) `coefficients`, by `gain` if given."""
        rows, columns = self._passband_shape
        passband = coefficients[:, :rows, :columns] * (self._signs * (gain or self._gain))
        return passband.mT if self._is_transposed else passband

    def upsample(self, passband: Tensor) -> Tensor:
        """Invert `downsample`. The stopband and any non-finite value become 0."""
        passband = (passband.mT if self._is_transposed else passband) * (self._signs / self._gain)
        pad_bottom, pad_right = (
            a - b for a, b in zip(self._shape, self._passband_shape, strict=True)
        )
        return pad(passband.nan_to_num(0, 0, 0), (0, pad_right, 0, pad_bottom))

    def denoise(
        self, denoiser: SpectralDenoiser, noisy: Tensor, guide: Tensor | None = None
    ) -> Tensor:
        """Apply `denoiser` to the passband of `noisy`, and return full-size coefficients."""
        guide = None if guide is None else self.downsample(guide, self._scale_factor)
        return self.upsample(denoiser(self.downsample(noisy), self.compute_noise_spectrum, guide))


def denoise_white_noise(
    denoiser: SpectralDenoiser, images: Tensor, noise_std: Tensor, guide: Tensor | None = None
) -> Tensor:
    """Denoise normalized (batch, height, width) pixels with (batch, 1, 1) `noise_std`.

    `guide` is the luma's DCT coefficients, for a chroma `denoiser`.
    """
    noisy = dct(images)
    shape = noisy.shape[1], noisy.shape[2]
    transform = DenoiserInputTransform(noisy, lambda f: noise_std**2 + 0 * f, shape, 0)
    change = transform.denoise(denoiser, noisy, guide) - noisy
    # A very high SNR is outside the trained range, so the change is limited to the noise level.
    change_std = change.square().mean((1, 2), keepdim=True).add(1e-30).sqrt()
    return images + idct(change) * (_MAX_RELATIVE_CHANGE * noise_std / change_std).clamp(max=1)
