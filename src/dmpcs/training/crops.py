"""Random, augmented training crops, sampled on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dmpcs.numerics.spectrum import NORMALIZED_STD
from dmpcs.numerics.transforms import compute_radial_frequency, convert_rgb_to_opponent, dct

DEFAULT_SCALE_FACTORS = (1.0, 1.0, 1.5, 2.0)
"""Downsampling removes JPEG artifacts, and imitates the input of the solver's coarse iterations."""

_DEFOCUS_PROBABILITY = 0.12
_FIRST_CHROMA_PROBABILITY = 0.6


def _convert_to_channels(pixels: Tensor) -> Tensor:
    """Convert 8-bit (..., channel) pixels to float (channel, ...): gray, or luma and chroma."""
    channels = pixels.movedim(-1, 0).float()
    return convert_rgb_to_opponent(channels, 0) if len(channels) == 3 else channels


def _compute_mean_and_gain(pixels: Tensor) -> Tensor:
    """Return the (2, channel) offsets and factors that normalize (pixel, channel) `pixels`."""
    std, mean = torch.std_mean(_convert_to_channels(pixels), 1, correction=0)
    return torch.stack([mean, NORMALIZED_STD / (std + 2)])


class CropSampler:
    """Stores 8-bit `images`, all (height, width) or all (height, width, 3), on `device`.

    Sampling uses torch's default generator, and does not synchronize with the host.
    """

    def __init__(self, images: Sequence[np.ndarray], device: torch.device) -> None:
        self.device = device
        pixels = [image.reshape(-1, np.atleast_3d(image).shape[2]) for image in images]
        self._pixels = torch.from_numpy(np.concatenate(pixels)).to(device)
        self._shapes = torch.tensor([image.shape[:2] for image in images], device=device)
        pixel_counts = self._shapes.prod(1)
        self._offsets = pixel_counts.cumsum(0) - pixel_counts
        self._sampling_weights = pixel_counts.sqrt()
        statistics = map(_compute_mean_and_gain, self._pixels.split(pixel_counts.tolist()))
        self._means, self._gains = torch.stack([*statistics], 2)

    def sample_batch(
        self,
        batch_size: int,
        crop_size: int,
        scale_factors: Sequence[float] = DEFAULT_SCALE_FACTORS,
    ) -> Tensor:
        """Return normalized (channel, batch_size, crop_size, crop_size) DCT coefficients.

        An equal part of the batch is downsampled by each of `scale_factors`. A gray crop has one
        channel. An RGB crop has two: a random chroma channel, and then the luma.
        """
        crop_count = batch_size // len(scale_factors)
        parts = [self._sample_augmented(crop_count, crop_size, scale) for scale in scale_factors]
        return torch.cat(parts, 1)

    def _sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def _sample_augmented(self, crop_count: int, crop_size: int, scale_factor: float) -> Tensor:
        # Smooth crops give small gradients, so half are rejected, at random by their detail.
        crops = self._sample_crops(2 * crop_count, round(crop_size * scale_factor))
        detail = (crops[0, :, 2:, 2:] - crops[0, :, :-2, :-2]).std((1, 2))
        selected_indices = (detail * self._sample_uniform(2 * crop_count)).topk(crop_count).indices
        coefficients = dct(crops[:, selected_indices])[..., :crop_size, :crop_size] / scale_factor
        frequency = compute_radial_frequency(crop_size, crop_size, self.device)
        shape = crop_count, 1, 1
        if scale_factor > 1:
            blur = (3 * self._sample_uniform(*shape) - 1).clamp(min=0)
            coefficients *= torch.exp(-blur * frequency**3)
        else:  # Defocus, with the higher gain that normalization gives a blurred image.
            is_defocused = self._sample_uniform(*shape) < _DEFOCUS_PROBABILITY
            blur = is_defocused * self._sample_uniform(*shape)
            coefficients *= torch.exp(-((10 * blur * frequency) ** 2)) * (1 + 3 * blur)
        coefficients = coefficients.where(self._sample_uniform(*shape) < 0.5, coefficients.mT)
        return coefficients * torch.exp(0.7 * (self._sample_uniform(*shape) - 0.5))

    def _sample_crops(self, crop_count: int, size: int) -> Tensor:
        """Return randomly flipped, normalized (channel, crop_count, size, size) pixels."""
        image_indices = torch.multinomial(self._sampling_weights, crop_count, replacement=True)
        shapes = self._shapes[image_indices, :, None]
        corners = (self._sample_uniform(crop_count, 2, 1) * (shapes - size + 1).clamp(min=0)).long()
        # (crop, axis, size) coordinates, which pad a small image symmetrically.
        coordinates = (corners + torch.arange(size, device=self.device)) % (2 * shapes)
        coordinates = torch.minimum(coordinates, 2 * shapes - 1 - coordinates)
        is_unflipped = self._sample_uniform(crop_count, 2, 1) < 0.5
        coordinates = coordinates.where(is_unflipped, coordinates.flip(2))
        row_offsets = self._offsets[image_indices, None] + coordinates[:, 0] * shapes[:, 1]
        pixels = self._pixels[row_offsets[:, :, None] + coordinates[:, 1, None]]
        channels = _convert_to_channels(pixels) - self._means[:, image_indices, None, None]
        channels *= self._gains[:, image_indices, None, None]
        if len(channels) == 1:
            return channels
        is_first = self._sample_uniform(crop_count, 1, 1) < _FIRST_CHROMA_PROBABILITY
        signs = (self._sample_uniform(crop_count, 1, 1) - 0.5).sign()
        return torch.stack([channels[1].where(is_first, channels[2]) * signs, channels[0]])
