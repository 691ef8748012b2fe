"""Score a real three-step Fourier acquisition of 128x128 against the mean of its other recordings.

Usage: python benchmarks/real_fourier_camera.py DIR

DIR has measurements.npy, samples_10_percent.dat and reference.npy, from the fan scene of
github.com/zibangzhang/Single-pixel_Imaging_Database.
"""

import sys
import time
from pathlib import Path

import numpy as np

from dmpcs import import_readings, reconstruct

CASES = {
    "all frequencies": ("measurements.npy", {}),
    "first 10%": ("measurements.npy", {"rate": 0.1}),
    "first 10%, raw": (
        "samples_10_percent.dat",
        {"dtype": "float64", "samples": 55, "window": (3, 10)},
    ),
}


def compute_fitted_psnr(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the PSNR after fitting gain and offset. The peak is the reference's range."""
    fitted = np.polyval(np.polyfit(image.ravel(), reference.ravel(), 1), image)
    return 10 * np.log10(np.ptp(reference) ** 2 / np.mean((fitted - reference) ** 2))


def main(directory: Path) -> None:
    reference = np.load(directory / "reference.npy")
    rotated = np.roll(reference[::-1, ::-1], 1, (0, 1))  # Under the other sign of the phases.
    for name, (file_name, options) in CASES.items():
        start = time.process_time()
        measurement = import_readings(
            directory / file_name, reference.shape, operator="fourier", phases=3, **options
        )
        middle = time.process_time()
        results = [reconstruct(measurement)]
        end = time.process_time()
        results.append(reconstruct(measurement, "inverse"))
        network, inverse = (
            max(compute_fitted_psnr(result.image, x) for x in (reference, rotated))
            for result in results
        )
        print(
            f"{name}: {network:.2f} dB (inverse {inverse:.2f}), import {middle - start:.1f} s,"
            f" reconstruct {end - middle:.1f} s of CPU",
            *measurement.corrections,
            sep="; ",
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
