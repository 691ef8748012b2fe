"""`sense`: simulating the measurements of an image."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from dmpcs.image import ImageData
from dmpcs.io.arrays import ArraySource, split_source
from dmpcs.io.stacks import convert_array_to_image, read_image_or_stack, read_wavelengths
from dmpcs.measurement import Measurement, validate_noise_std
from dmpcs.numerics.conversion import convert_to_numpy
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.channels import STACK_TYPES
from dmpcs.operators.factory import get_shared_operator
from dmpcs.operators.specs import validate_sampling_rate
from dmpcs.runtime.memory import validate_memory
from dmpcs.runtime.torch_state import isolate_torch_state

ImageLike = ArrayLike | torch.Tensor | str | PathLike[str] | ImageData

_NOISE_STREAM = 3  # The `spectral` operator's components use streams 0 to 2 of the seed.


def convert_to_image(source: ImageLike, channels: str | None = None) -> ImageData:
    """Return `source`, a path or an HxW or HxWxC array or tensor, as a validated image.

    `channels` is what the channel axis holds, if that is known.
    """
    if isinstance(source, ImageData):
        return source
    if isinstance(source, str | PathLike):
        return read_image_or_stack(Path(source), channels)
    return convert_array_to_image(convert_to_numpy(source), channels)


@dataclass(frozen=True)
class SensingConfig:
    """The validated options of `sense`."""

    operator_config: OperatorConfig
    rate: float | None
    noise: float
    channels: str | None = None
    wavelengths: ArraySource | None = None

    def __post_init__(self) -> None:
        validate_noise_std(self.noise)
        if self.rate is not None:
            validate_sampling_rate(self.rate)

    @property
    def files(self) -> list[Path]:
        """The paths of the files that the options name."""
        sources = [self.wavelengths] if isinstance(self.wavelengths, str | PathLike) else []
        return self.operator_config.files + [split_source(source)[0] for source in sources]

    @isolate_torch_state()
    @torch.no_grad()
    def simulate_measurement(self, image: ImageData) -> Measurement:
        """Apply the operator to `image`, and add the noise."""
        config, shape = self.operator_config, image.pixels.shape
        channel_type: Any = self.channels or image.channel_type
        if self.wavelengths is not None:
            channel_type = channel_type or "bands"
        is_stack = channel_type in STACK_TYPES or shape[2:] not in ((), (3,))
        build_spec = config.build_stack_spec if is_stack else config.build_spec_for_rate
        spec, device = build_spec(shape, self.rate), torch.device("cpu")
        validate_memory(shape, device)
        images = torch.from_numpy(np.atleast_3d(image.pixels)).permute(2, 0, 1)[None]
        y = get_shared_operator(spec, device)(images)[0].numpy()
        if self.noise:
            rng = np.random.default_rng([self.operator_config.seed, _NOISE_STREAM])
            y += rng.normal(0, self.noise, y.shape)
        labels = {"channel_type": channel_type, "wavelengths": read_wavelengths(self.wavelengths)}
        return Measurement(y, spec, self.noise, image.bits, **labels)


def sense(
    image: ImageLike,
    rate: float | None = None,
    seed: int = 0,
    noise: float = 0.0,
    *,
    operator: str | None = None,
    matrix: ArraySource | None = None,
    block: int | None = None,
    order: ArraySource | None = None,
    layout: str = "row",
    mask: ArraySource | None = None,
    channels: str | None = None,
    wavelengths: ArraySource | None = None,
) -> Measurement:
    """Simulate compressive measurements of an image.

    Args:
        image: A path, or an HxW or HxWxC array or tensor (uint8, uint16, or float in 0..1).
        rate: Measurements per pixel and channel, above 0 and at most 1. The default is 0.1, or
            all the patterns of a `matrix`, a `mask` or a listed `order`.
        seed: Determines the operator and the noise.
        noise: The standard deviation of the Gaussian noise added to each measurement.
        operator: `spectral` (the default), `gaussian`, `hadamard`, `dct`, `fourier` or `mask`.
        matrix: A sensing matrix instead of `operator`: an array, `FILE` or `FILE:NAME`.
        block: The size in pixels of the square blocks that each get the patterns.
        order: The order of Hadamard patterns: a name (the default is `zigzag`), or a list of
            natural row indices. Or that of frequencies: a name (`circular`), or ky,kx rows.
        layout: Whether a flattened pattern is ordered by `row` or by `column`.
        mask: An HxW array or file that is nonzero where `fourier` or `mask` samples.
        channels: What the channel axis holds: `rgb`, `bands` or `frames`. The default is `rgb`
            for 3 channels and otherwise `bands`, unless a multi-page file says which.
        wavelengths: Each band's wavelength in nanometers: an array, `FILE` or `FILE:NAME`.
    """
    operator_config = OperatorConfig(operator, matrix, block, order, layout, seed, mask)
    config = SensingConfig(operator_config, rate, noise, channels, wavelengths)
    return config.simulate_measurement(convert_to_image(image, channels))
