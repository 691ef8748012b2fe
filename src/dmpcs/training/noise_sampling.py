"""Random noise for training: the denoiser's input noise, and measurement noise."""

import torch
from torch import Tensor

from dmpcs.numerics.linalg import compute_mean_square
from dmpcs.numerics.spectrum import Spectrum, compute_natural_image_spectrum
from dmpcs.operators.gram import GramFactorization

_SNR_RANGE_DB = (8, 45)
_SIGNAL_DEPENDENT_PROBABILITY = 0.35


def sample_noise_spectrum(
    batch_size: int, crossover_scale: float, device: torch.device
) -> Spectrum:
    """Return a noise spectrum of the kind that message passing produces, for each batch item.

    `crossover_scale` multiplies the frequency at which noise equals signal. The result maps
    frequencies to (batch_size, height, width) variances on the normalized scale.
    """

    def sample_uniform() -> Tensor:
        return torch.rand(batch_size, 1, 1, device=device)

    log_position = 0.75 * sample_uniform() + 0.25 * sample_uniform()
    crossover = crossover_scale * 0.08 * (2.4 / 0.08) ** log_position
    is_colored = sample_uniform() > 0.06
    offset = 0.01 + crossover * (1.5 * sample_uniform() - 0.7).clamp(min=0)
    slope = 0.3 + 0.55 * (sample_uniform() + sample_uniform())
    exponent = is_colored * slope * (1 + offset / crossover)
    # Frequencies below the cutoff are measured directly, so only measurement noise remains.
    cutoff = is_colored * 0.95 * sample_uniform() * crossover.clamp(max=0.65)
    low_frequency_gain = (sample_uniform() < 0.15) * sample_uniform() ** 2

    def compute_noise_spectrum(frequency: Tensor) -> Tensor:
        ratio = (torch.maximum(frequency, cutoff) + offset) / (crossover + offset)
        variance = compute_natural_image_spectrum(crossover) * ratio ** (2 * exponent)
        return variance * torch.where(frequency < cutoff, low_frequency_gain, 1)

    return compute_noise_spectrum


def sample_noise_std(measurements: Tensor, noise_probability: float) -> Tensor:
    """Return a (batch, 1) noise std in the units of (batch, measurement_count) `measurements`.

    It corresponds to a random SNR with `noise_probability`, and is 0 otherwise.
    """
    snr = measurements.new_empty(len(measurements), 1).uniform_(*_SNR_RANGE_DB)
    is_noisy = torch.rand_like(snr) < noise_probability
    return is_noisy * compute_mean_square(measurements).sqrt() * 10 ** (-snr / 20)


def sample_measurement_noise(images: Tensor, gram: GramFactorization) -> Tensor:
    """Return (batch, measurement_count) noise of unit power for (batch, 1, height, width) `images`.

    Most items are white. The others model pattern errors, which scale with the local intensity.
    """
    intensity = images - images.amin((2, 3), keepdim=True) * 1.2
    noise = gram.operator(intensity * torch.randn_like(intensity)) * gram.row_energies.rsqrt()
    noise = noise * compute_mean_square(noise).rsqrt()
    is_signal_dependent = torch.rand_like(noise[:, :1]) < _SIGNAL_DEPENDENT_PROBABILITY
    return noise.where(is_signal_dependent, torch.randn_like(noise))
