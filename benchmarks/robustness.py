"""The worst loss against `linear`, and against a lower rate, over operators, shapes and scenes.

Usage: robustness.py DATASET [NAME ...]. A name selects the cases whose label contains it. Each
figure is a mean over seeds, which change the scene, the operator and the noise.
"""

import math
import sys
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
from scenes import SCENES

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import compute_psnr

SEED_COUNT = 3
RATES = (0.1, 0.3, 0.6, 1.0)
MAX_PSNR = 60  # Above it, an 8-bit image is exact.
PRESETS = ("fast", "balanced")
OPERATORS = {
    "spectral": {},
    "hadamard": {"operator": "hadamard"},
    "blocks": {"operator": "gaussian", "block": 16},
    "gaussian": {"operator": "gaussian"},
}
# The operator, the shape, and the standard deviation of noise whose level is not stated.
CASES = [
    *product(["spectral", "hadamard", "gaussian"], [(1, 256)], [None]),
    *product(["spectral", "hadamard"], [(128, 4)], [None]),
    *product(["spectral", "hadamard", "blocks"], [(32, 32)], [None, 0.01]),
]


def build_scene(name: str, shape: tuple[int, int], seed: int, paths: list) -> np.ndarray:
    if name == "photograph":
        return read_image(paths[seed]).convert_to_luma().pixels[40:, 40:][: shape[0], : shape[1]]
    return SCENES[name](shape, np.random.default_rng(seed))


def compute_scores(image: np.ndarray, noise: float | None, **options) -> list[float]:
    """Return the PSNR of `linear`, then of each preset."""
    measurement = dmpcs.sense(image, noise=noise or 0, **options)
    measurement = replace(measurement, noise=None) if noise else measurement
    results = [dmpcs.reconstruct(measurement, "linear")]
    results += [dmpcs.reconstruct(measurement, preset=preset) for preset in PRESETS]
    return [min(compute_psnr(result.image, image), MAX_PSNR) for result in results]


def main() -> None:
    paths, names = find_dataset(sys.argv[1]), sys.argv[2:]
    print(f"{'case':44}against linear (preset, rate)  against the lower rate")
    for (operator, shape, noise), scene in product(CASES, ["photograph", "bars", "points"]):
        label = f"{operator} {shape[0]}x{shape[1]} {'noisy' if noise else 'noiseless'} {scene}"
        if names and not any(name in label for name in names):
            continue
        scores = np.zeros((len(RATES), 1 + len(PRESETS)))
        for (index, rate), seed in product(enumerate(RATES), range(SEED_COUNT)):
            image, options = build_scene(scene, shape, seed, paths), OPERATORS[operator]
            scores[index] += compute_scores(image, noise, rate=rate, seed=seed, **options)
        scores /= SEED_COUNT
        gains = scores[:, 1:] - scores[:, :1]
        gains[scores[:, 1:] == MAX_PSNR] = math.inf
        rate_index, preset_index = np.unravel_index(gains.argmin(), gains.shape)
        rate_gain = min((b - a)[1:].min() for a, b in pairwise(scores))
        worst = f"{gains.min():+6.2f} ({PRESETS[preset_index]}, {RATES[rate_index]})"
        print(f"{label:44}{worst:31}{rate_gain:+6.2f}", flush=True)


if __name__ == "__main__":
    main()
