"""The learned layers of DMP-DUN (Liao et al., CVPR 2025), around the denoiser."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dmpcs.models.tiling import apply_tiled
from dmpcs.models.unet import OutputHead, UNetConfig
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.numerics.spectrum import Spectrum, compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct
from dmpcs.runtime.devices import create_autocast_context

_CONDITION_COUNT = 3  # A constant, the log undersampling ratio and the residual's noise fraction.
_MULTIPLIER_COUNT = 4
_KERNEL_SIZE = 8


class CorrectionBlock(nn.Module):
    """Predicts how the denoiser's output changes with its input, at a fraction of its cost.

    It is a filter bank whose local gains come from the denoiser's features and from the previous
    block's state. Its initial output is zero.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.analysis = nn.Conv2d(3, width, _KERNEL_SIZE, 2, _KERNEL_SIZE // 2 - 1, bias=False)
        self.recurrence = nn.Linear(width, width, bias=False)
        self.gains = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.synthesis = OutputHead(width)
        nn.init.zeros_(self.recurrence.weight)

    def forward(
        self,
        input_change: Tensor,
        removed_noise: Tensor,
        noise_spectrum: Spectrum,
        features: Tensor,
        previous_state: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the change in the denoised coefficients, and the state for the next block.

        `input_change` is the new denoiser input minus the old one, and `removed_noise` is the new
        input minus the old output, both as (batch, height, width) DCT coefficients.
        """
        (_, height, width), device = input_change.shape, input_change.device
        frequency = compute_radial_frequency(height, width, device)[None]
        signal, variance = compute_natural_image_spectrum(frequency), noise_spectrum(frequency)
        gain = signal / (signal + variance)
        whitening = variance.sqrt() / (variance + 1e-3 * signal)
        lowpass, output_scale = whitening * gain.sqrt(), (gain * variance).sqrt()
        del frequency, signal, variance, gain  # The peak memory of a large image is below.
        filters = (input_change, whitening), (input_change, lowpass), (removed_noise, lowpass)
        inputs = torch.stack(
            [idct(coefficients * response) for coefficients, response in filters], -1
        )
        inputs = functional.pad(inputs, (0, 0, 0, width % 2, 0, height % 2))
        del filters, whitening, lowpass
        size = inputs.shape[1] // 2, inputs.shape[2] // 2
        recurrent = functional.interpolate(previous_state.movedim(3, 1), size).movedim(1, 3)
        with create_autocast_context(device):
            tiled_inputs = [inputs, features[:, : size[0], : size[1]], recurrent]
            output, state = apply_tiled(self._apply_filters, tiled_inputs, _KERNEL_SIZE)
        del inputs, recurrent, tiled_inputs
        return output_scale * dct(output[:, :height, :width].float()), state

    def _apply_filters(self, inputs: Tensor, features: Tensor, recurrent: Tensor) -> list[Tensor]:
        state = functional.layer_norm(features.float(), features.shape[3:])
        state = state + self.recurrence(recurrent.float())
        gated = self.analysis(inputs.movedim(3, 1)).movedim(1, 3) * self.gains(state)
        return [self.synthesis(gated), state + gated]


class UnfoldedNetwork(nn.Module):
    """A small initial denoiser, then `step_count` evaluations with a correction block each."""

    def __init__(self, config: UNetConfig, step_count: int) -> None:
        super().__init__()
        self.config, self.step_count = config, step_count
        self.denoiser = WienerResidualDenoiser(config)
        self.initial_denoiser = WienerResidualDenoiser(UNetConfig(config.widths[:1], (1,)))
        self.correction_blocks = nn.ModuleList(
            CorrectionBlock(config.widths[0]) for _ in range(step_count)
        )
        shape = step_count + 1, _CONDITION_COUNT, _MULTIPLIER_COUNT
        self.coefficients = nn.Parameter(torch.zeros(shape))
        """For each iteration, the linear map from conditioning features to log multipliers."""
