"""Saving a benchmark's measurements and reconstructions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from dmpcs.benchmark import layout
from dmpcs.benchmark.config import BenchmarkConfig
from dmpcs.benchmark.dataset import DatasetImage
from dmpcs.config import ReconstructionConfig
from dmpcs.io.atomic_write import write_outputs
from dmpcs.io.image_encoding import encode_image


@dataclass(frozen=True, kw_only=True)
class Exporter:
    """Writes the files of one benchmark. Nothing is written for a directory that is None."""

    config: BenchmarkConfig
    measurement_directory: Path | None
    image_directory: Path | None
    image_format: str | None
    """None selects `npy` for a floating-point reference image, and otherwise `png`."""
    force: bool

    def plan_outputs(self, images: Sequence[DatasetImage]) -> list[Path]:
        """Return the paths to check before the run: each file, or its outermost new directory."""
        paths = []
        cases = list(product(self.config.sampling_rates, images))
        if directory := self.measurement_directory:
            paths += [self._build_path(directory, *case, "npz") for case in cases]
        if directory := self.image_directory:
            layout.validate_outside_dataset("--save-images", directory, images)
            paths += [
                self._build_image_path(directory, solver, *case)
                for solver, case in product(self.config.solvers, cases)
            ]
        if paths:
            layout.validate_unique_stems(images)
        return list(dict.fromkeys(map(_find_outermost_new_path, paths)))

    def save_measurements(self, images: Sequence[DatasetImage]) -> None:
        """Write the measurement of each of `images` at each sampling rate."""
        if not (directory := self.measurement_directory):
            return
        for sampling_rate, image in product(self.config.sampling_rates, images):
            reference = self.config.protocol.read_reference(image.path)
            measured = self.config.simulate_measurement(reference, sampling_rate, full_range=True)
            path = self._build_path(directory, sampling_rate, image, "npz")
            self._write_file(path, measured.to_bytes())

    def save_image(
        self,
        pixels: np.ndarray,
        solver: ReconstructionConfig,
        sampling_rate: float | None,
        image: DatasetImage,
    ) -> None:
        """Write the full-range `pixels` that `solver` reconstructed of `image`."""
        if self.image_directory:
            path = self._build_image_path(self.image_directory, solver, sampling_rate, image)
            if image.bits != 32 and path.suffix != ".npy":
                pixels = pixels.clip(0, 1)  # `encode_image` would reject a diverged result.
            self._write_file(path, encode_image(pixels, image.bits, path))

    def _build_path(
        self, directory: Path, sampling_rate: float | None, image: DatasetImage, extension: str
    ) -> Path:
        nominal_rate = self.config.get_nominal_rate(sampling_rate, image)
        return directory / f"{layout.build_file_key(nominal_rate, image)}.{extension}"

    def _build_image_path(
        self,
        directory: Path,
        solver: ReconstructionConfig,
        sampling_rate: float | None,
        image: DatasetImage,
    ) -> Path:
        methods = [config.method for config in self.config.solvers]
        if methods.count(solver.method) > 1:
            directory /= f"{solver.method}-{solver.preset}"
        elif len(methods) > 1:
            directory /= solver.method
        extension = self.image_format or ("npy" if image.bits == 32 else "png")
        return self._build_path(directory, sampling_rate, image, extension)

    def _write_file(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_outputs({path: content}, self.force)


def _find_outermost_new_path(path: Path) -> Path:
    return next((parent for parent in reversed(path.parents) if not parent.exists()), path)
