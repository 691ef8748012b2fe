"""Running a benchmark: images x sampling rates x methods."""

from collections.abc import Iterator, Sequence
from itertools import product, tee

import numpy as np

from dmpcs.batching import run_requests
from dmpcs.benchmark.comparison import ExternalOutput, score_external_output
from dmpcs.benchmark.config import BenchmarkConfig
from dmpcs.benchmark.dataset import DatasetImage
from dmpcs.benchmark.export import Exporter
from dmpcs.benchmark.scores import ImageMetrics, ScoredImage
from dmpcs.config import ReconstructionConfig
from dmpcs.image import ImageData
from dmpcs.runtime import distributed
from dmpcs.scoring import ReconstructionRequest


def _warm_up_solvers(image: DatasetImage, config: BenchmarkConfig) -> None:
    """Run each solver once, so that library initialization is not timed."""
    requires_image_shape = config.operator.files and not config.operator.block
    reference = (
        config.protocol.read_reference(image.path)
        if requires_image_shape
        else ImageData(np.eye(32))
    )
    measurement = config.simulate_measurement(reference, config.sampling_rates[0])
    for solver in config.solvers:
        next(run_requests([ReconstructionRequest(measurement)], solver, config.device))


def _score_solver(
    images: Sequence[DatasetImage],
    sampling_rate: float | None,
    solver: ReconstructionConfig,
    config: BenchmarkConfig,
) -> Iterator[ScoredImage]:
    protocol = config.protocol
    references, sources = tee(protocol.read_reference(image.path) for image in images)
    measurements = (config.simulate_measurement(source, sampling_rate) for source in sources)
    results = run_requests(map(ReconstructionRequest, measurements), solver, config.device)
    for image, reference, result in zip(images, references, results, strict=True):
        pixels = protocol.invert_scale(result.image)
        psnr, ssim = protocol.compute_metrics(pixels, reference.pixels)
        metrics = ImageMetrics(
            name=image.name,
            rate=config.get_nominal_rate(sampling_rate, image),
            method=result.method,
            preset=result.preset,
            true_rate=result.rate,
            psnr=psnr,
            ssim=ssim,
            seconds=result.seconds,
            estimated_psnr=result.estimated_psnr,
        )
        yield ScoredImage(metrics, pixels, reference.pixels)


def run_benchmark(
    images: Sequence[DatasetImage],
    external_outputs: Sequence[ExternalOutput],
    config: BenchmarkConfig,
    exporter: Exporter,
) -> Iterator[ScoredImage]:
    """Yield this rank's shard of the results. Call it inside `open_process_group`.

    Args:
        images: The whole dataset. Each is reconstructed at each sampling rate by each solver.
        external_outputs: Other methods' files. They are scored first, so that an invalid one
            stops the run before anything is written.
        config: The sampling rates, solvers and scoring protocol.
        exporter: Saves the measurements and the reconstructions.
    """
    for output in distributed.shard_items(external_outputs):
        yield score_external_output(output, config.protocol)
    _warm_up_solvers(images[0], config)
    distributed.gather_objects(None)  # No rank writes until all have checked the output paths.
    local_images = distributed.shard_items(images)
    exporter.save_measurements(local_images)
    for sampling_rate, solver in product(config.sampling_rates, config.solvers):
        results = _score_solver(local_images, sampling_rate, solver, config)
        for image, scored in zip(local_images, results, strict=True):
            exporter.save_image(scored.pixels, solver, sampling_rate, image)
            yield scored
