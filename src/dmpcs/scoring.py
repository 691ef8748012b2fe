"""Scoring a reconstruction and its iterations against a reference. No solver sees a reference."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dmpcs.errors import DmpcsError
from dmpcs.image import format_shape
from dmpcs.measurement import Measurement
from dmpcs.numerics.metrics import compute_psnr, fit_gain_and_offset
from dmpcs.results import StepRecord
from dmpcs.solvers.assembly import Snapshot

ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed iterations and the total number."""


def convert_to_arrays(images: Tensor) -> np.ndarray:
    """Return (batch, channel, height, width) `images` as an array of HxW or HxWxC images."""
    return images.movedim(1, 3).squeeze(3).contiguous().cpu().numpy()


def get_optional_item(values: Tensor | None, index: int) -> float | None:
    """Return `values[index]`, or None if it is NaN or `values` is None."""
    value = math.nan if values is None else values[index].item()
    return None if math.isnan(value) else value


@dataclass(frozen=True)
class ReconstructionRequest:
    """A measurement, and an optional HxW or HxWxC reference to score its result against."""

    measurement: Measurement
    reference: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.reference is not None and self.reference.shape != self.measurement.shape:
            raise DmpcsError(
                f"reference is {format_shape(self.reference.shape)},"
                f" expected {format_shape(self.measurement.shape)}, like the measured image"
            )

    def score_image(
        self, image: np.ndarray, metric: Callable[[np.ndarray, np.ndarray], float]
    ) -> float | None:
        """Return `metric` of `image`. Uncalibrated units are scored at the best gain and offset."""
        if self.reference is None:
            return None
        if self.measurement.own_units:
            image = fit_gain_and_offset(image, self.reference)
        return metric(image, self.reference)

    def measure_noise_std(self, noisy: np.ndarray | None) -> float | None:
        """Return the root mean square difference between `noisy` and the reference."""
        if noisy is None or self.reference is None or self.measurement.own_units:
            return None
        return float(np.sqrt(np.mean((noisy - self.reference) ** 2)))


class IterationRecorder:
    """Records each iteration of a batch. Without references, it never waits for the device."""

    def __init__(
        self,
        requests: Sequence[ReconstructionRequest],
        on_step: ProgressCallback | None,
        run_count: int = 1,
    ) -> None:
        """`run_count` is the number of reconstructions whose iterations `on_step` counts."""
        self._requests, self._on_step, self._run_count = requests, on_step, run_count
        self._completed_count = 0
        self._statistics: list[tuple[Tensor | None, Tensor]] = []
        self._scores: list[list[tuple[float | None, float | None]]] = []
        self.excluded_seconds = 0.0
        """The time spent on scoring and callbacks."""

    def record(self, snapshot: Snapshot) -> None:
        """Append the iteration in `snapshot`."""
        residual = snapshot.compute_residual_rms()
        self._statistics.append((snapshot.compute_input_std(), residual))
        has_reference = any(request.reference is not None for request in self._requests)
        if has_reference:
            residual.cpu()  # Synchronize, so that pending device work is not timed as scoring.
        start_time = time.perf_counter()
        if has_reference:
            self._scores.append(self._score_iteration(snapshot))
        self.excluded_seconds += time.perf_counter() - start_time
        self.report_progress(snapshot)

    def report_progress(self, snapshot: Snapshot) -> None:
        """Count the iteration in `snapshot`, and call `on_step`."""
        start_time = time.perf_counter()
        self._completed_count += 1
        if self._on_step:
            iteration_count = max(run.solver.iteration_count for run in snapshot.runs)
            self._on_step(self._completed_count, self._run_count * iteration_count)
        self.excluded_seconds += time.perf_counter() - start_time

    def _score_iteration(self, snapshot: Snapshot) -> list[tuple[float | None, float | None]]:
        images = convert_to_arrays(snapshot.compute_estimate().images)
        inputs = snapshot.compute_denoiser_input()
        noisy_images = [None] * len(images) if inputs is None else convert_to_arrays(inputs)
        return [
            (request.measure_noise_std(noisy), request.score_image(image, compute_psnr))
            for request, noisy, image in zip(self._requests, noisy_images, images, strict=True)
        ]

    def build_records(self, index: int) -> list[StepRecord]:
        """Return the records of the request at `index`."""
        return [
            StepRecord(
                iteration + 1,
                get_optional_item(input_std, index),
                float(residual[index]),
                *(self._scores[iteration][index] if self._scores else ()),
            )
            for iteration, (input_std, residual) in enumerate(self._statistics)
        ]
