"""A small U-Net of gated blocks. Features are (batch, height, width, channel)."""

from collections.abc import Callable
from itertools import pairwise

import torch
from msgspec import Struct, field
from torch import Tensor, nn
from torch.nn import functional

from dmpcs.models import winograd

_EMBEDDING_SIZE = 64
_BRANCH_GAIN = 0.25
_MIN_WINOGRAD_WIDTH = 64  # Below this, the transforms cost more than they save.
_MIN_WINOGRAD_ELEMENT_COUNT = 1 << 14  # With fewer features, loading the larger kernel dominates.


class UNetConfig(Struct, frozen=True):
    """The channels and blocks of each level. The first level is at half resolution."""

    widths: tuple[int, ...] = (32, 64, 128)
    depths: tuple[int, ...] = (2, 2, 4)
    is_chroma: bool = field(default=False, name="colour")
    """Whether the denoiser is for chroma channels, with the luma as a guide."""

    @property
    def multiple(self) -> int:
        """The number that an input's sizes must be multiples of, for complete Winograd tiles."""
        return 4 << len(self.widths)

    @property
    def min_parameter_count(self) -> int:
        """A lower bound on the network's size, to validate a file before building it."""
        return sum(max(d, 1) * w * w for w, d in zip(self.widths, self.depths, strict=True))


GRAY_CONFIG, COLOR_CONFIG = UNetConfig(), UNetConfig(depths=(1, 1, 2), is_chroma=True)


def _create_matrix(*shape: int, gain: float = 1.0) -> nn.Parameter:
    """Return random weights whose last axis is the output."""
    weights = torch.randn(shape)
    return nn.Parameter(weights * gain * (shape[-1] / weights.numel()) ** 0.5)


def _convert_to_channels_last(kernel: Tensor) -> Tensor:
    return kernel.contiguous(memory_format=torch.channels_last)


def _space_to_depth(x: Tensor) -> Tensor:
    """Move each 2x2 square of pixels into the channels."""
    batch, height, width, _ = x.shape
    squares = x.reshape(batch, height // 2, 2, width // 2, -1).transpose(2, 3)
    return squares.reshape(batch, height // 2, width // 2, -1)


def _depth_to_space(x: Tensor) -> Tensor:
    batch, height, width, _ = x.shape
    squares = x.view(batch, height, width, 2, -1).transpose(2, 3)
    return squares.reshape(batch, height * 2, width * 2, -1)


class OutputHead(nn.Module):
    """A transposed 4x4 convolution of stride 2 to one channel, twice as fast as torch's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, 1, 4, 4))

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, _ = x.shape
        patches = self.weight.flatten(1).T @ x.flatten(1, 2).mT
        return functional.fold(patches, (2 * height, 2 * width), 4, padding=1, stride=2)[:, 0]


class GatedResidualBlock(nn.Module):
    """x + mix(a * b), where a and b are 3x3 convolutions of the normalized x."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = _create_matrix(3, 3, width, 2 * width)
        self.mix = _create_matrix(width, width, gain=0.4)
        self.modulation = nn.Linear(_EMBEDDING_SIZE, 3 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)
        self._kernel_cache: tuple[object, Tensor] | None = None

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        width = x.shape[-1]
        scale, shift = self.modulation(embedding).split([width, 2 * width], -1)
        if len(x) == 1:  # The same result, with one fewer pass over the features.
            normalized = functional.layer_norm(x, (width,), 1 + scale[0])
        else:
            normalized = functional.layer_norm(x, (width,)) * (1 + scale[:, None, None])
        a, b = self._convolve(normalized, shift).chunk(2, -1)
        gated = (a * b).flatten(0, 2)
        return torch.addmm(x.flatten(0, 2), gated, self.mix, alpha=_BRANCH_GAIN).view_as(x)

    def _convolve(self, x: Tensor, bias: Tensor) -> Tensor:
        is_float32 = x.is_cpu and not torch.is_autocast_enabled("cpu")
        if (
            is_float32
            and x.shape[-1] >= _MIN_WINOGRAD_WIDTH
            and x.numel() > _MIN_WINOGRAD_ELEMENT_COUNT
        ):
            return winograd.convolve(x, self._get_kernel(winograd.transform_kernel), bias)
        kernel = self._get_kernel(_convert_to_channels_last)
        if len(x) == 1:
            return functional.conv2d(x.movedim(3, 1), kernel, bias[0], padding=1).movedim(1, 3)
        result = functional.conv2d(x.permute(0, 3, 1, 2), kernel, padding=1)
        return result.add_(bias[:, :, None, None]).permute(0, 2, 3, 1)

    def _get_kernel(self, convert: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `convert(kernel)`, cached while the kernel is frozen."""
        if self.kernel.requires_grad:
            return convert(self.kernel.permute(3, 2, 0, 1))
        cache_key = (convert, self.kernel.data_ptr(), self.kernel._version)
        if self._kernel_cache is None or self._kernel_cache[0] != cache_key:
            self._kernel_cache = cache_key, convert(self.kernel.permute(3, 2, 0, 1))
        return self._kernel_cache[1]


def _create_blocks(width: int, depth: int) -> nn.ModuleList:
    return nn.ModuleList(GatedResidualBlock(width) for _ in range(depth))


class UNetStage(nn.Module):
    """The encoder and decoder blocks of one resolution, and its resampling matrices."""

    def __init__(self, width: int, coarser_width: int, depth: int) -> None:
        super().__init__()
        self.encoder = _create_blocks(width, depth)
        self.down = _create_matrix(4 * width, coarser_width)
        self.up = _create_matrix(coarser_width, 4 * width, gain=0.5)
        self.decoder = _create_blocks(width, depth)


class UNet(nn.Module):
    """Maps a condition and (batch, height, width, inputs) to one channel and its last features."""

    def __init__(self, config: UNetConfig, input_count: int, condition_count: int) -> None:
        super().__init__()
        widths, depths = config.widths, config.depths
        self.embed = nn.Sequential(
            nn.Linear(condition_count, _EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(_EMBEDDING_SIZE, _EMBEDDING_SIZE),
            nn.SiLU(),
        )
        self.stem = nn.Conv2d(input_count, widths[0], 4, stride=2, padding=1)
        self.stages = [
            UNetStage(*pair, depth)
            for pair, depth in zip(pairwise(widths), depths[:-1], strict=True)
        ]
        for index, stage in enumerate(self.stages):
            self.add_module(f"level{index}", stage)
        self.middle = _create_blocks(widths[-1], depths[-1])
        self.head = OutputHead(widths[0])

    def forward(
        self, condition: Tensor, x: Tensor, extra_features: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the output and the last features; `extra_features` is added to the first."""
        embedding = self.embed(condition)

        def apply_blocks(blocks: nn.ModuleList, x: Tensor) -> Tensor:
            for block in blocks:
                x = block(x, embedding)
            return x

        x = self.stem(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = x if extra_features is None else x + extra_features.to(x.dtype)
        skips = []
        for stage in self.stages:
            skips.append(apply_blocks(stage.encoder, x))
            x = _space_to_depth(skips[-1]) @ stage.down
        x = apply_blocks(self.middle, x)
        for stage in reversed(self.stages):
            x = apply_blocks(stage.decoder, skips.pop() + _depth_to_space(x @ stage.up))
        return self.head(x), x
