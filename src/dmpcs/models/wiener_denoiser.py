"""The prior: a Wiener filter and a U-Net residual, for Gaussian noise of any radial spectrum."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from dmpcs.models.stft_filter import filter_spectral_peaks
from dmpcs.models.thin_images import (
    compute_repeat_counts,
    extend_coefficients,
    reduce_coefficients,
)
from dmpcs.models.tiling import apply_tiled, pad_symmetric
from dmpcs.models.unet import UNet, UNetConfig
from dmpcs.numerics.spectrum import Spectrum, compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct
from dmpcs.runtime.devices import create_autocast_context

_KNOT_COUNT = 12
_MAX_FREQUENCY = 1.4


def _encode_noise_spectrum(noise_spectrum: Spectrum, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the U-Net's condition, and the frequency where noise starts to exceed signal."""

    def compute_noise_ratio(frequency: Tensor) -> Tensor:
        return noise_spectrum(frequency[None, None]) / compute_natural_image_spectrum(frequency)

    knots = 0.02 * (_MAX_FREQUENCY / 0.02) ** torch.linspace(0, 1, _KNOT_COUNT, device=device)
    ratio = compute_noise_ratio(knots)[:, 0]
    condition = torch.cat([2 / (1 + ratio) - 1, torch.log(ratio + 1e-4) / 4], 1)
    wiener_gain = 1 / (
        1 + compute_noise_ratio(torch.linspace(0, _MAX_FREQUENCY, 64, device=device))
    )
    return condition, _MAX_FREQUENCY * wiener_gain.mean(2, True)


def _compute_local_slope(channel: Tensor, guide: Tensor, lowpass: Tensor) -> Tensor:
    """Return the local least-squares slope of `channel` against `guide`, both of unit power."""
    product, power = idct(dct(torch.stack([channel, guide]) * guide) * lowpass)
    return product / (power.clamp(min=0) + 0.3)


class WienerResidualDenoiser(nn.Module):
    """Estimates clean DCT coefficients from noisy ones, R.

    With S the natural image spectrum and T the noise spectrum, the estimate is

        R S / (S + T) + sqrt(S T / (S + T)) DCT(network),

    which is EDM's preconditioning (Karras et al., 2022, Eq. 7) at each frequency.
    """

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.config = config
        self._multiple = max(config.multiple, 32)
        self.network = UNet(config, 8 if config.is_chroma else 4, 2 * _KNOT_COUNT)

    def compute_padded_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the shape at which the U-Net processes an image of `height` and `width`."""
        return height + -height % self._multiple, width + -width % self._multiple

    def _build_input_channels(
        self,
        noisy: Tensor,
        guide: Tensor | None,
        frequency: Tensor,
        variance: Tensor,
        gain: Tensor,
        crossover: Tensor,
    ) -> Iterator[Tensor]:
        """Yield the U-Net's filtered inputs one at a time, which saves memory."""
        signal, (_, height, width) = compute_natural_image_spectrum(frequency), noisy.shape
        highpass = frequency / (frequency + crossover)
        bandpass = (
            gain * highpass * ((gain * signal * highpass**2).mean((1, 2), True) + 1e-12).rsqrt()
        )
        yield idct(noisy * (4 * gain))
        yield idct(noisy * (signal + variance).rsqrt())
        yield (detail := idct(noisy * bandpass))

        # This whitens the noise where there is any.
        peaks = idct(noisy * (variance.sqrt() / (variance + 1e-3 * signal)))
        peaks = pad_symmetric(peaks, self.compute_padded_shape(height, width))
        (peaks,) = apply_tiled(lambda x: [filter_spectral_peaks(x)], [peaks], self._multiple)
        yield idct(dct(peaks[:, :height, :width]) * (1 - gain).sqrt())
        if guide is not None:
            # Chroma is locally linear in luma, so the slope extends to the low-SNR frequencies.
            yield idct(guide * (4 * gain))
            yield (guide_detail := idct(guide * bandpass))
            yield (guide_stopband := idct(guide * ((1 - gain) / signal).sqrt()))
            lowpass = torch.exp(-((3 * frequency / crossover) ** 2))
            yield _compute_local_slope(detail, guide_detail, lowpass) * guide_stopband

    def forward(
        self, noisy_dct: Tensor, noise_spectrum: Spectrum, guide_dct: Tensor | None = None
    ) -> Tensor:
        """Denoise (batch, height, width) coefficients, as `SpectralDenoiser` specifies."""
        return self.denoise(noisy_dct, noise_spectrum, guide_dct, returns_features=False)[0]

    def denoise(
        self,
        noisy_dct: Tensor,
        noise_spectrum: Spectrum,
        guide_dct: Tensor | None = None,
        extra_features: Tensor | None = None,
        returns_features: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Return the result of `forward`, and the U-Net's last features.

        Features are (batch, height / 2, width / 2, channel) at the padded shape.
        `extra_features` is added to the first ones.
        """
        (_, height, width), device = noisy_dct.shape, noisy_dct.device
        if (counts := compute_repeat_counts(height, width)) != (1, 1):
            extended, features = self.denoise(
                extend_coefficients(noisy_dct, counts, noise_spectrum),
                lambda frequency: max(counts) * noise_spectrum(frequency),
                None if guide_dct is None else extend_coefficients(guide_dct, counts),
                extra_features,
                returns_features,
            )
            return reduce_coefficients(extended, counts), features
        frequency = compute_radial_frequency(height, width, device)[None]
        variance = noise_spectrum(frequency)
        gain = 1 / (1 + variance / compute_natural_image_spectrum(frequency))
        condition, crossover = _encode_noise_spectrum(noise_spectrum, device)
        channels = self._build_input_channels(
            noisy_dct, guide_dct, frequency, variance, gain, crossover
        )
        padded_shape = self.compute_padded_shape(height, width)
        inputs = [torch.stack([pad_symmetric(channel, padded_shape) for channel in channels], -1)]
        inputs += [] if extra_features is None else [extra_features]

        def apply_network(*tiles: Tensor) -> tuple[Tensor, Tensor]:
            residual, features = self.network(condition, *tiles)
            return residual, features if returns_features else features[..., :0].clone()

        with create_autocast_context(device):
            residual, features = apply_tiled(apply_network, inputs, self._multiple)
        residual = dct(residual[:, :height, :width].float())
        return gain * noisy_dct + (gain * variance).sqrt() * residual, features
