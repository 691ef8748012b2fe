"""Scoring the image files that another method produced."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from dmpcs.benchmark import layout
from dmpcs.benchmark.config import BenchmarkConfig
from dmpcs.benchmark.dataset import DatasetImage
from dmpcs.benchmark.protocol import ScoringProtocol
from dmpcs.benchmark.scores import ImageMetrics, ScoredImage
from dmpcs.errors import DmpcsError
from dmpcs.image import format_shape
from dmpcs.io.images import find_images, read_image
from dmpcs.numerics.metrics import clip_to_reference_range

_MAX_CLIPPED_RMS = 0.25  # Relative to the peak. Ringing stays below it; a 0..255 scale does not.


@dataclass(frozen=True)
class ExternalOutput:
    """The file that holds another method's reconstruction of `image`."""

    method: str
    sampling_rate: float
    image: DatasetImage
    path: Path


def find_external_outputs(
    method: str, directory: Path, images: Sequence[DatasetImage], config: BenchmarkConfig
) -> list[ExternalOutput]:
    """Return the file of `method` under `directory` for each of `images` at each sampling rate.

    Raises:
        DmpcsError: A file is missing, or exists in several formats.
    """
    layout.validate_unique_stems(images)
    layout.validate_outside_dataset(f"--compare {method}", directory, images)
    paths_by_key = defaultdict[str, list[Path]](list)
    for path in find_images(directory):
        paths_by_key[layout.parse_file_key(path.relative_to(directory))].append(path)
    outputs = []
    for sampling_rate, image in product(config.sampling_rates, images):
        nominal_rate = config.get_nominal_rate(sampling_rate, image)
        key = layout.build_file_key(nominal_rate, image)
        paths = paths_by_key[key] or paths_by_key[f"{key}.recon"]  # As `reconstruct` names them.
        if len(paths) != 1:
            found = " and ".join(map(str, paths)) or "none"
            raise DmpcsError(
                f"--compare {method}: expected one image file {directory / key}.*, found {found}"
            )
        outputs.append(ExternalOutput(method, nominal_rate, image, paths[0]))
    return outputs


def _read_pixels(output: ExternalOutput, reference: np.ndarray) -> np.ndarray:
    image = read_image(output.path)
    pixels = (image.convert_to_luma() if reference.ndim == 2 else image).pixels
    if pixels.shape != reference.shape:
        raise DmpcsError(
            f"--compare {output.method}: {output.path} is {format_shape(pixels.shape)},"
            f" expected {format_shape(reference.shape)}, the size of {output.image.name}"
        )
    clipped_rms = np.sqrt(np.mean((pixels - clip_to_reference_range(pixels, reference)) ** 2))
    if clipped_rms > _MAX_CLIPPED_RMS * max(np.abs(reference).max(), 1):
        raise DmpcsError(
            f"--compare {output.method}: {output.path} ranges from {pixels.min():.3g} to"
            f" {pixels.max():.3g}, expected floating-point pixels on the scale of"
            f" {output.image.name}, {reference.min():.3g} to {reference.max():.3g}"
        )
    return pixels


def score_external_output(output: ExternalOutput, protocol: ScoringProtocol) -> ScoredImage:
    """Read `output` and score it against its reference image by `protocol`."""
    reference = protocol.read_reference(output.image.path).pixels
    pixels = _read_pixels(output, reference)
    psnr, ssim = protocol.compute_metrics(pixels, reference)
    metrics = ImageMetrics(
        name=output.image.name,
        rate=output.sampling_rate,
        method=output.method,
        external=True,
        psnr=psnr,
        ssim=ssim,
    )
    return ScoredImage(metrics, pixels, reference)
