"""The priors as a white-noise denoiser, with the signature that deepinv's solvers expect."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from dmpcs.errors import DmpcsError
from dmpcs.io.model_selection import ModelSelector, WeightsSource, convert_to_paths
from dmpcs.models.registry import get_denoiser
from dmpcs.numerics.spectrum import NORMALIZED_STD
from dmpcs.numerics.transforms import convert_opponent_to_rgb, convert_rgb_to_opponent, dct
from dmpcs.runtime.torch_state import isolate_torch_state
from dmpcs.solvers.multiscale import denoise_white_noise

_MIN_NOISE_STD = 1e-6
_MIN_SIGNAL_TO_NOISE = 0.2  # A ratio of standard deviations; a weaker signal is undetectable.


class Denoiser(nn.Module):
    """Removes white Gaussian noise. It is differentiable, and its parameters start frozen.

    It computes in float32, whatever dtype the module or its input is converted to.

    Args:
        weights: A gray prior, a color prior or both, instead of the bundled ones.
    """

    @isolate_torch_state()
    def __init__(self, weights: WeightsSource = None) -> None:
        super().__init__()
        selector = ModelSelector(convert_to_paths(weights), torch.device("cpu"))
        # The selector's models are shared within the process, and a caller may train these.
        self.gray, self.color = (
            copy.deepcopy(get_denoiser(loaded.model))
            for loaded in selector.select_models(["gray", "color"])
        )

    @isolate_torch_state()
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow device changes such as `cuda()`, but not dtype changes such as `double()`."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)

    @isolate_torch_state()
    def forward(self, x: Tensor, sigma: float | Tensor, **_: Any) -> Tensor:
        """Return the denoised images, with the shape and dtype of `x`.

        Args:
            x: (batch, channel, height, width) images. Three channels are RGB; other channels,
                and real and imaginary parts, are denoised independently.
            sigma: The noise's standard deviation in the units of `x`: one value, or one per image.
        """
        noise_std = torch.as_tensor(sigma, device=x.device).float().reshape(-1, 1, 1)
        if x.ndim != 4 or len(noise_std) not in (1, len(x)):
            raise DmpcsError(
                f"x has shape {list(x.shape)} and sigma has {len(noise_std)} values,"
                " expected [B,C,H,W] and 1 or B values"
            )
        if x.is_complex():
            return torch.complex(self(x.real, noise_std), self(x.imag, noise_std))
        if not x.is_floating_point():
            raise DmpcsError(f"x has dtype {x.dtype}, expected floating-point or complex values")
        noise_std, is_rgb = noise_std.clamp(min=_MIN_NOISE_STD), x.shape[1] == 3
        channels, guide = [], None
        for channel in (convert_rgb_to_opponent(x.float()) if is_rgb else x.float()).unbind(1):
            variance, mean = torch.var_mean(channel, (1, 2), correction=0, keepdim=True)
            variance = (variance - noise_std**2).maximum((_MIN_SIGNAL_TO_NOISE * noise_std) ** 2)
            scale = variance.sqrt() / NORMALIZED_STD
            denoiser = self.gray if guide is None else self.color
            denoised = denoise_white_noise(
                denoiser, (channel - mean) / scale, noise_std / scale, guide
            )
            channels.append(denoised * scale + mean)
            if is_rgb and guide is None:
                guide = dct(denoised)
        images = torch.stack(channels, 1)
        return (convert_opponent_to_rgb(images) if is_rgb else images).to(x.dtype)
