"""An unconditional diffusers model as a denoiser for gray images of any size."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import fold, unfold

from dmpcs.models.base import WhiteNoiseDenoiser
from dmpcs.models.diffusion import find_nearest_timestep
from dmpcs.models.tiling import pad_symmetric
from dmpcs.runtime.devices import create_autocast_context

PREDICTION_TYPES = ("epsilon", "v_prediction", "sample")
_CHUNK_PIXEL_COUNT = 1 << 15
_NOISE_MARGIN = 2  # The part of the peak attributed to noise, in standard deviations.


@dataclass(frozen=True)
class PredictionConfig:
    """The settings of a diffusers scheduler that determine x_0, under their diffusers names."""

    prediction_type: str = "epsilon"
    timestep_type: str = "discrete"
    clip_sample: bool = False
    clip_sample_range: float = 1.0
    thresholding: bool = False
    dynamic_thresholding_ratio: float = 0.995
    sample_max_value: float = 1.0

    @classmethod
    def from_scheduler(cls, scheduler: Any) -> "PredictionConfig":
        """Read the settings that `scheduler` uses. Its config may retain another scheduler's."""
        names = inspect.signature(type(scheduler).__init__).parameters.keys()
        return cls(**{name: scheduler.config[name] for name in names & cls.__annotations__.keys()})

    def clip_x0(self, x0: Tensor) -> Tensor:
        """Apply the scheduler's clipping to `x0`, of shape (tile, channel, height, width)."""
        if self.thresholding:
            quantile = x0.flatten(1).abs().quantile(self.dynamic_thresholding_ratio, 1)
            limit = quantile.clamp(1, self.sample_max_value).view(-1, 1, 1, 1)
            return x0.clamp(-limit, limit) / limit
        return x0.clamp(-self.clip_sample_range, self.clip_sample_range) if self.clip_sample else x0


def denoise_within_range(denoise: WhiteNoiseDenoiser, noisy: Tensor, sigma: Tensor) -> Tensor:
    """Apply `denoise` to (batch, height, width) `noisy`, scaled down to fit -0.5..0.5.

    `sigma` is (batch, 1, 1). Solvers normalize the standard deviation, so highlights may exceed
    the range of a pretrained model, whose scheduler would clip them.
    """
    peak = noisy.abs().amax((1, 2), keepdim=True) - _NOISE_MARGIN * sigma
    scale = (2 * peak).clamp(min=1)
    return denoise(noisy / scale, sigma / scale) * scale


@dataclass(frozen=True)
class DiffusersDenoiser:
    """A `UNet2DModel`, with its schedule from `compute_sigmas` and its scheduler's settings."""

    unet: Any
    sigmas: Tensor
    config: PredictionConfig

    def predict_x0(self, z: Tensor, sigma: Tensor) -> Tensor:
        """Return the scheduler's `pred_original_sample` for z = x_0 + sigma * noise.

        `z` is (tile, channel, height, width) and `sigma` is (tile, 1, 1, 1), both on the model's
        scale of -1..1.
        """
        prediction_type = self.config.prediction_type
        index = find_nearest_timestep(self.sigmas, sigma / 2)
        timestep = index - 1
        if self.config.timestep_type == "continuous" and prediction_type == "v_prediction":
            timestep = sigma.clamp(2 * self.sigmas[1], 2 * self.sigmas[-1]).log() / 4
        alpha = (1 + sigma**2).rsqrt()
        with create_autocast_context(z.device):
            output = self.unet(alpha * z, timestep.flatten()).sample
        output = output[:, : z.shape[1]].float()  # Any further channels are a learned variance.
        if prediction_type == "epsilon":
            output = z - 2 * self.sigmas[index] * output
        elif prediction_type == "v_prediction":
            output = alpha * (alpha * z - sigma * output)
        # Below the schedule's minimum, the correction scales with sigma^2 (Tweedie's formula).
        weight = (sigma / (2 * self.sigmas[1])).square().clamp(max=1)
        return z.lerp(self.config.clip_x0(output), weight)

    def _denoise_gray_tiles(self, tiles: Tensor, sigma: Tensor) -> Tensor:
        """Treat gray noise as the mean of independent channel noise, and add the remainder."""
        channel_count = self.unet.config.in_channels
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(channel_count, *tiles.shape[2:], generator=generator).to(tiles)
        sigma = sigma * math.sqrt(channel_count)
        x0 = self.predict_x0(2 * (tiles + sigma * (noise - noise.mean(0))), 2 * sigma)
        return x0.mean(1, keepdim=True) / 2

    def __call__(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Denoise (batch, height, width) images in -0.5..0.5, with (batch, 1, 1) noise std `sigma`.

        Tiles of the model's size overlap by a quarter, and are blended.
        """
        size = self.unet.config.sample_size
        tile_shape = (size, size) if isinstance(size, int) else tuple(size)
        strides = tuple(tile_size - tile_size // 4 for tile_size in tile_shape)
        batch_size, height, width = noisy.shape
        padded_shape = [
            tile_size + max(0, math.ceil((length - tile_size) / stride)) * stride
            for length, tile_size, stride in zip((height, width), tile_shape, strides, strict=True)
        ]
        columns = unfold(pad_symmetric(noisy, padded_shape)[:, None], tile_shape, stride=strides)
        tiles = columns.mT.reshape(-1, 1, *tile_shape)
        sigmas = sigma.repeat_interleave(columns.shape[2], 0)[..., None]
        chunk_size = max(1, _CHUNK_PIXEL_COUNT // math.prod(tile_shape))
        chunks = map(self._denoise_gray_tiles, tiles.split(chunk_size), sigmas.split(chunk_size))
        denoised = torch.cat([*chunks]).view(batch_size, -1, math.prod(tile_shape)).mT

        vertical, horizontal = (
            torch.hann_window(length + 2, False, device=noisy.device)[1:-1] for length in tile_shape
        )
        window = (vertical[:, None] * horizontal).view(1, -1, 1).expand_as(columns)
        weighted_sum, weight_sum = (
            fold(values, padded_shape, tile_shape, stride=strides)  # type: ignore[arg-type]
            for values in (denoised * window, window)
        )
        return (weighted_sum / weight_sum)[:, 0, :height, :width]
