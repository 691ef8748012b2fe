"""Patterns that labs use, on 128x128 images at 10%. Usage: sensing_matrices.py DATASET

The signal of an SNR is the root mean square of the measurements, without the first.
"""

import sys
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps
from snr import compute_noise_std

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import compute_psnr

SIGNS = np.vstack([np.ones(1024), np.random.default_rng(0).choice([-1, 1], (101, 1024))])
CASES = {
    "zig-zag Hadamard": ({"operator": "hadamard"}, None, True),
    "the same, 30 dB SNR": ({"operator": "hadamard"}, 30, True),
    "the same, unknown level": ({"operator": "hadamard"}, 30, False),
    "DCT": ({"operator": "dct"}, None, True),
    "+-1 on 32x32 blocks": ({"matrix": SIGNS, "block": 32}, None, True),
    "0/1 on 32x32 blocks": ({"matrix": SIGNS > 0, "block": 32}, None, True),
}


def simulate_measurement(
    x: np.ndarray, options: dict, snr: float | None, is_noise_known: bool
) -> dmpcs.Measurement:
    measurement = dmpcs.sense(
        x, noise=compute_noise_std(snr, x, **options) if snr else 0, **options
    )
    return measurement if is_noise_known else replace(measurement, noise=None)


def main() -> None:
    references = (read_image(path).convert_to_luma().pixels for path in find_dataset(sys.argv[1]))
    images = [
        np.asarray(ImageOps.fit(Image.fromarray(x), (128, 128))).clip(0, 1) for x in references
    ]
    print("patterns               linear      tv     dun  dun's seconds")
    for name, case in CASES.items():
        measurements, scores = [simulate_measurement(x, *case) for x in images], []
        for method in ("linear", "tv", "dun"):
            results = [dmpcs.reconstruct(item, method) for item in measurements]
            scores.append(
                np.mean([compute_psnr(r.image, x) for r, x in zip(results, images, strict=True)])
            )
        scores.append(np.median([item.seconds for item in results]))
        print(f"{name:21}", *(f"{item:7.2f}" for item in scores))


if __name__ == "__main__":
    main()
