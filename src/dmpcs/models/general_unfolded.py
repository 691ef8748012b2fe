"""The general network: one recurrent message-passing iteration for any sensing matrix."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dmpcs.models.tiling import pad_symmetric
from dmpcs.models.unet import UNetConfig
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.numerics.transforms import dct, idct
from dmpcs.runtime.devices import create_autocast_context

_CONDITION_COUNT = 9
_HIDDEN_SIZE = 64
_SCALAR_COUNT = 7
_MAP_COUNT = 3
_POOLING_SIZE = 5  # In features, which are two pixels apart.


class RecurrentState(NamedTuple):
    """What one iteration passes to the next."""

    features: Tensor
    dual: Tensor
    """The running sum of gradient steps, which replaces the Onsager term."""


def _compute_power(x: Tensor) -> Tensor:
    return x.square().mean((1, 2), keepdim=True) + 1e-12


class GeneralUnfoldedNetwork(nn.Module):
    """The denoiser, conditioned on the data-consistency steps and on its previous features.

    With x the previous estimate, its input is

        dual = dual_decay dual + dual_step_size gradient
        r    = x + step_size correction + dual

    `dual_decay` has the role of Theorem 1's divergence. It and `dual_step_size` vary by pixel.
    """

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.config, width = config, config.widths[0]
        self.denoiser = WienerResidualDenoiser(config)
        self.schedule = nn.Sequential(
            nn.Linear(_CONDITION_COUNT, _HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(_HIDDEN_SIZE, _SCALAR_COUNT + 2 * width),
        )
        self.map_encoder = nn.Conv2d(_MAP_COUNT, width, 8, 2, 3, bias=False)
        self.energy_encoder = nn.Linear(_MAP_COUNT, width, bias=False)
        self.recurrence = nn.Linear(width, width, bias=False)
        self.gates = nn.Linear(width, 2, bias=False)
        encoders = self.map_encoder, self.energy_encoder
        for layer in (self.schedule[2], *encoders, self.recurrence, self.gates):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def _update_dual(
        self,
        state: RecurrentState | None,
        gradient: Tensor,
        decay_logit: Tensor,
        step_logit: Tensor,
    ) -> Tensor:
        if state is None:
            return 1.5 * step_logit.exp() * gradient
        _, height, width = gradient.shape
        gates = self.gates(state.features).movedim(3, 1)
        gates = functional.interpolate(gates, scale_factor=2, mode="bilinear")[..., :height, :width]
        dual_decay = 1.2 * (decay_logit + gates[:, 0] + 0.7).sigmoid()
        dual_step_size = (step_logit + gates[:, 1]).tanh().exp()
        return dual_decay * state.dual + dual_step_size * gradient

    def _encode_maps(self, maps: Tensor, gains: Tensor, state: RecurrentState | None) -> Tensor:
        """Return features of (batch, height, width, map), of its local energy, and of `state`."""
        padded_shape = self.denoiser.compute_padded_shape(maps.shape[1], maps.shape[2])
        maps = pad_symmetric(maps * _compute_power(maps).rsqrt(), padded_shape).movedim(3, 1)
        energy = functional.avg_pool2d(maps.square(), 2)
        energy = functional.avg_pool2d(energy, _POOLING_SIZE, 1, _POOLING_SIZE // 2, False, False)
        with create_autocast_context(maps.device):
            features = self.map_encoder(maps).movedim(1, 3) * (1 + gains[:, None, None])
            features = features + self.energy_encoder(energy.movedim(1, 3).add(0.01).log() / 2)
            return features + self.recurrence(state.features) if state else features

    def forward(
        self,
        x: Tensor,
        correction: Tensor,
        gradient: Tensor,
        crossover: Tensor,
        condition: Tensor,
        state: RecurrentState | None,
    ) -> tuple[Tensor, RecurrentState]:
        """Return the next estimate and the next state.

        Args:
            x: The previous estimate, as (batch, height, width) pixels.
            correction: The LMMSE data-consistency step, in the same shape.
            gradient: The whitened gradient step, in the same shape.
            crossover: (batch, 1), a first guess at the frequency above which `x` is unreliable.
            condition: (batch, 9) features of the operator, the residual and the iteration.
            state: The previous iteration's state, or None in the first.
        """
        width, crossover = self.config.widths[0], crossover[..., None]
        scalars, gains, bias = self.schedule(condition).split([_SCALAR_COUNT, width, width], 1)
        log_scale, gate, slope, log_offset, step_size, *dual_logits = scalars[
            ..., None, None
        ].unbind(1)
        dual = self._update_dual(state, gradient, *dual_logits)
        r = x + (1 + step_size) * correction + dual if state else x + dual
        # The dual is about as large as the noise in r, so its power refines the crossover.
        expected_power = compute_natural_image_spectrum(crossover)
        log_power_ratio = torch.log(2.5 * _compute_power(dual) / expected_power + 1e-3)
        log_scale = log_scale - 0.45 * gate.sigmoid() * log_power_ratio
        crossover = (crossover * log_scale.exp()).clamp(0.03, 3)

        def compute_noise_spectrum(frequency: Tensor) -> Tensor:
            offset = 0.1 * log_offset.exp()
            shape = ((frequency + offset) / (crossover + offset)) ** (2 * slope.tanh())
            return compute_natural_image_spectrum(crossover) * shape

        features = self._encode_maps(torch.stack([correction, gradient, dual], -1), gains, state)
        denoised, features = self.denoiser.denoise(
            dct(r), compute_noise_spectrum, extra_features=features + bias[:, None, None]
        )
        normalized_features = functional.layer_norm(features.float(), (width,))
        return idct(denoised), RecurrentState(normalized_features, dual)
