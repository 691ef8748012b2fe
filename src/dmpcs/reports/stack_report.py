"""The HTML report of a cube or a video: a viewer of its channels and of each pixel's values."""

import math
from base64 import b64encode
from collections.abc import Sequence

import numpy as np
from torch import from_numpy
from torch.nn.functional import avg_pool2d

from dmpcs.errors import escape_control_characters
from dmpcs.io.image_encoding import compute_display_range
from dmpcs.numerics.metrics import fit_gain_and_offset
from dmpcs.reports.charts import Chart, Series
from dmpcs.reports.html import encode_data_uri, render_template
from dmpcs.reports.image_report import (
    STD_CAPTION,
    compute_max_magnitude,
    format_caption,
    select_metadata,
)
from dmpcs.results import Result
from dmpcs.scoring import ReconstructionRequest

_MAX_VALUE_COUNT = 1 << 21  # Per embedded stack; a larger one is binned.
_MAX_LEVEL = 65535
_MAX_IMAGE_SIZE = 768
_PRIMARY_WAVELENGTHS = np.array([610, 545, 455])
_PRIMARY_WIDTH = 30  # The standard deviation in nanometers.
_GAMMA = 2.2


def _bin_pixels(stack: np.ndarray, factor: int) -> np.ndarray:
    """Return the HxWxC `stack` as CxHxW means of `factor` x `factor` blocks."""
    channels = from_numpy(np.moveaxis(stack, 2, 0).astype(np.float32))
    return avg_pool2d(channels, factor, ceil_mode=True).numpy()


def _encode_layer(caption: str, channels: np.ndarray) -> dict[str, object]:
    """Quantize each of the CxHxW `channels` to 16 bits of its own range."""
    offsets = channels.min((1, 2), keepdims=True)
    steps = np.ptp(channels, (1, 2), keepdims=True) / _MAX_LEVEL
    levels = np.rint((channels - offsets) / np.where(steps, steps, 1)).astype("<u2")
    return {
        "caption": caption,
        "offsets": offsets.ravel().tolist(),
        "steps": steps.ravel().tolist(),
        "levels": b64encode(levels.tobytes()).decode(),
    }


def _render_color(
    stack: np.ndarray, wavelengths: Sequence[float] | None, is_video: bool
) -> tuple[str, np.ndarray]:
    """Return a caption, and the HxWxC `stack` as a white-balanced HxWx3 image in 0..1."""
    if wavelengths:
        distances = (np.array(wavelengths)[:, None] - _PRIMARY_WAVELENGTHS) / _PRIMARY_WIDTH
    if wavelengths and np.abs(distances).min(0).max() < 1:
        caption, weights = "Color, white-balanced", np.exp(-0.5 * distances**2)
    else:
        ranks = np.argsort(np.argsort(wavelengths or range(stack.shape[2])))
        distances = 3 * (ranks[:, None] + 0.5) / len(ranks) - [2.5, 1.5, 0.5]
        weights = np.exp(-2 * distances**2)
        caption = "Time as color: blue to red" if is_video else "False color: blue to red"
    image = stack @ (weights / weights.sum(0))
    ranges = np.array([compute_display_range(image[..., index]) for index in range(3)])
    if is_video:
        ranges[:] = compute_display_range(image)
    image = ((image - ranges[:, 0]) / np.ptp(ranges, axis=1)).clip(0, 1)
    return caption, image if is_video else image ** (1 / _GAMMA)


def render_stack_report(
    name: str, request: ReconstructionRequest, linear: Result, result: Result
) -> bytes:
    """Render a stack's viewer. The parameters are those of `render_image_report`."""
    measurement, reference = request.measurement, request.reference
    stacks = {
        format_caption("Linear estimate", linear): linear.image,
        format_caption("Result", result): result.image,
    }
    if reference is not None:
        if measurement.own_units:
            stacks = {key: fit_gain_and_offset(stack, reference) for key, stack in stacks.items()}
        stacks = {"Reference": reference} | stacks
    bin_size = math.ceil(math.sqrt(result.image.size / _MAX_VALUE_COUNT))
    binned = {caption: _bin_pixels(stack, bin_size) for caption, stack in stacks.items()}
    *_, channels = binned.values()
    layers = [_encode_layer(*item) for item in binned.items()]
    if result.std is not None:
        max_std = compute_max_magnitude(std := _bin_pixels(result.std, bin_size))
        caption = f"{STD_CAPTION}: white is {max_std:.2g}"
        layers.append(_encode_layer(caption, std) | {"range": (0, max_std)})

    is_video, wavelengths = measurement.channel_type == "frames", measurement.wavelengths
    channel_name = "Frame" if is_video else "Band"
    axis_label = "Wavelength (nm)" if wavelengths else channel_name
    positions = wavelengths or range(1, len(channels) + 1)
    viewer = {
        "shape": channels.shape,
        "binSize": bin_size,
        "channelName": channel_name,
        "axisLabel": axis_label,
        "wavelengths": wavelengths,
        "positions": list(positions),
        "initialChannel": 0 if is_video else int(channels.std((1, 2)).argmax()),
        "sharedRange": compute_display_range(channels),
        "channelRanges": [compute_display_range(channel) for channel in channels],
        "layers": layers,
    }
    color_caption, color_image = _render_color(result.image, wavelengths, is_video)
    noise = [*zip(positions, result.channel_noise or (), strict=False)]
    noise_series = [Series("Estimated", noise if measurement.noise is None else [])]
    return render_template(
        "stack.html",
        escape_control_characters(name),
        [Chart(f"Noise by {channel_name.lower()}", axis_label, "Sigma", noise_series)],
        viewer=viewer,
        is_video=is_video,
        color_caption=color_caption,
        color_image=encode_data_uri(color_image, _MAX_IMAGE_SIZE),
        metadata=select_metadata(result),
    )
