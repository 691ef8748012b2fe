"""Time `import` and then `reconstruct` under random 0/1 patterns of 128x128.

Usage: python benchmarks/large_matrix.py PATTERN_COUNT [IMAGE_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from skimage import data, metrics, transform

from dmpcs import import_readings, reconstruct

SIZE, NOISE_STD = 128, 0.3


def main(pattern_count: int, image_count: int = 1) -> None:
    rng = np.random.default_rng(0)
    matrix = rng.integers(0, 2, (pattern_count, SIZE**2), np.uint8)
    for name in ["camera", "coins", "moon"][:image_count]:
        image = transform.resize(getattr(data, name)(), (SIZE, SIZE))
        y = rng.normal([row @ image.ravel() for row in matrix], NOISE_STD)
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            measurement = import_readings(y, image.shape, matrix=matrix)
            measurement.save(path := Path(directory, "y.npz"))
            middle = time.process_time()
            result = reconstruct(path)
            end, megabytes = time.process_time(), path.stat().st_size / 1e6
        psnr = metrics.peak_signal_noise_ratio(image, result.image.clip(0, 1).astype(float))
        print(
            f"{name}: import {middle - start:.1f} s, reconstruct {end - middle:.1f} s of CPU,"
            f" {megabytes:.1f} MB, noise {result.noise:.2f}, {psnr:.2f} dB",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
