"""Test-time fine-tuning of the denoiser on its own output, to exploit self-similarity."""

import copy
import math
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.numerics.muon import apply_muon_update, get_hidden_parameters
from dmpcs.numerics.spectrum import Spectrum
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct

# Chosen on validation images.
_CROP_COUNT, _CROP_SIZE = 2, 128
_UPDATE_COUNT = 30  # For up to 256x256 pixels; it grows with the square root of the area.
_LEARNING_RATE, _MOMENTUM = 0.003, 0.8
# The estimate lacks the finest detail, so it is a valid target only downsampled or in more noise.
_SCALE_FACTORS = (1.0, 1.2, 1.0, 1.6)
_NOISE_GAIN = 1.4


def _downsample_image(coefficients: Tensor, scale_factor: float) -> Tensor:
    rows, columns = (math.ceil(size / scale_factor) for size in coefficients.shape)
    return idct(coefficients[:rows, :columns]) / scale_factor


def _sample_crop(image: Tensor, size: int, generator: torch.Generator | None) -> Tensor:
    """Return a square at a random position, with a random dihedral transform."""
    top, left, is_transposed, rotation_count = (
        int(torch.randint(choice_count, (), generator=generator))
        for choice_count in (image.shape[0] - size + 1, image.shape[1] - size + 1, 2, 4)
    )
    crop = image[top : top + size, left : left + size]
    return (crop.T if is_transposed else crop).rot90(rotation_count)


@torch.enable_grad()
def fine_tune_denoiser(
    denoiser: WienerResidualDenoiser,
    coefficients: Tensor,
    noise_spectrum: Spectrum,
    generator: torch.Generator | None,
) -> WienerResidualDenoiser:
    """Return a copy of `denoiser`, trained briefly on the (height, width) DCT `coefficients`.

    The dominant gradient only reinforces the estimate's smoothness. Muon equalizes it with the
    others, and is up to 0.4 dB better than Adam. The coarsest blocks gain too little to train.
    """

    def compute_training_spectrum(frequency: Tensor) -> Tensor:
        return _NOISE_GAIN * noise_spectrum(frequency)

    tuned = copy.deepcopy(denoiser).requires_grad_(False)
    trained_part = nn.ModuleList(tuned.network.stages) or tuned
    parameters = [parameter.requires_grad_() for parameter in get_hidden_parameters(trained_part)]
    momentum_buffers = [torch.zeros_like(parameter) for parameter in parameters]
    images = cycle([_downsample_image(coefficients, factor) for factor in _SCALE_FACTORS])
    size = min(_CROP_SIZE, math.ceil(min(coefficients.shape) / max(_SCALE_FACTORS)))
    frequency = compute_radial_frequency(size, size, coefficients.device)[None]
    noise_std = compute_training_spectrum(frequency).sqrt()
    update_count = round(_UPDATE_COUNT * max(1, math.sqrt(coefficients.numel()) / 256))
    for update in range(update_count):
        crops = [_sample_crop(image, size, generator) for image in islice(images, _CROP_COUNT)]
        clean = dct(torch.stack(crops))
        noisy = clean + noise_std * torch.randn(clean.shape, generator=generator).to(clean)
        loss = (tuned(noisy, compute_training_spectrum) - clean).square().mean().add(1e-20).log()
        learning_rate = _LEARNING_RATE * min(1, 2 * (1 - update / update_count))
        entries = zip(
            parameters, torch.autograd.grad(loss, parameters), momentum_buffers, strict=True
        )
        apply_muon_update(entries, learning_rate, _MOMENTUM)
    return tuned.requires_grad_(False)
