"""Fit the calibration of `estimated_psnr`, and store it in a weights file.

Usage: calibrate.py WEIGHTS DIRECTORY..., with directories of validation images.
"""

import math
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import least_squares
from snr import compute_noise_std

import dmpcs
from dmpcs.config import ReconstructionConfig
from dmpcs.io.atomic_write import write_outputs
from dmpcs.io.images import find_images, read_image
from dmpcs.io.model_selection import ModelSelector
from dmpcs.io.weights import encode_weights, read_weights
from dmpcs.numerics.transforms import convert_rgb_to_opponent, dct
from dmpcs.operators import spectral_design
from dmpcs.runtime.devices import configure_allocator
from dmpcs.solver_registry import build_solver_plan
from dmpcs.solver_setup import start_solvers
from dmpcs.training.synthetic_images import generate_image

RATES = (0.01, 0.04, 0.1, 0.25, 0.5)
SYNTHETIC_IMAGE_COUNT = 10
# For each role and solver variant: the preset, and the SNRs in dB.
VARIANTS = {
    "gray": {"dmp": ("balanced", [math.inf]), "dmp_fine_tuned": ("best", [math.inf])},
    "color": {"dmp": ("balanced", [math.inf])},
    "unfolded": {"dun": ("fast", [math.inf, 40, 28, 16])},
}


def load_images(directories: list[str], is_color: bool) -> Iterator[np.ndarray]:
    """Yield central crops of the photographs, then synthetic images that training never saw."""
    size = 192 if is_color else 256
    for directory in directories:
        for image in map(read_image, find_images(Path(directory))):
            pixels = image.pixels if is_color else image.convert_to_luma().pixels
            top, left = (max(0, (length - size) // 2) for length in pixels.shape[:2])
            if (pixels.ndim == 3) == is_color:
                yield pixels[top : top + size, left : left + size]
    rng = np.random.default_rng(2**32)
    yield from (generate_image(rng, is_color) / 255 for _ in range(SYNTHETIC_IMAGE_COUNT))


@torch.no_grad()
def compute_samples(
    image: np.ndarray, measurement: dmpcs.Measurement, config: ReconstructionConfig
) -> Iterator[list[float]]:
    """Yield, for the gray or each chroma channel, the regressors and their target."""
    selector = ModelSelector(config.weights, torch.device("cpu"))
    plan = build_solver_plan(dmpcs.build_operator(measurement.operator), config, selector)
    *_, snapshot = start_solvers(plan, [measurement])[1]
    reference = torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)
    difference = snapshot.compute_estimate().images[0].clamp(0, 1) - reference
    is_color = image.ndim == 3
    errors = (
        (convert_rgb_to_opponent(difference, 0) if is_color else difference).square().sum((1, 2))
    )
    for run, error in list(zip(snapshot.runs, errors, strict=True))[is_color:]:
        if hasattr(run.solver, "compute_error_features"):
            coefficients = dct(run.compute_estimate().images)
            features = run.solver.compute_error_features(run.problem, run.state, coefficients)
            total = error / run.problem.scale**2
            high_error = (total - features.low_frequency_error).maximum(0.2 * total)
            yield [
                *features.regressors[0].tolist(),
                float((high_error / features.gaussian_error).log()),
            ]


def fit_regression(samples: np.ndarray) -> tuple[float, ...]:
    """Minimize about the absolute error, so that a few outliers do not set the weights."""
    x, y = samples[:, :-1], samples[:, -1]
    fit = least_squares(lambda w: x @ w - y, np.zeros(x.shape[1]), loss="soft_l1", f_scale=0.05)
    errors = 10 / np.log(10) * np.abs(fit.fun)
    print(f"median error {np.median(errors):.2f} dB, maximum {errors.max():.1f} dB")
    return tuple(fit.x.round(3).tolist())


def main() -> None:
    configure_allocator()
    # Joint channels use the gray calibration.
    spectral_design.MIN_JOINT_MEASUREMENT_COUNT = sys.maxsize
    loaded = read_weights(Path(sys.argv[1]))
    role, calibration = loaded.roles[-1], dict(loaded.calibration)
    images = list(load_images(sys.argv[2:], role == "color"))
    for variant, (preset, snrs) in VARIANTS[role].items():
        config, samples = ReconstructionConfig(preset=preset, weights=(loaded.path,)), []
        for (seed, image), rate, snr in product(enumerate(images), RATES, snrs):
            noise_std = compute_noise_std(snr, image, rate=rate, seed=seed)
            samples += compute_samples(image, dmpcs.sense(image, rate, seed, noise_std), config)
        calibration[variant] = fit_regression(np.array(samples))
        print(variant, calibration[variant])
    contents = encode_weights(loaded.model, loaded.recipe, calibration, loaded.is_joint)
    write_outputs({loaded.path: contents}, force=True)


if __name__ == "__main__":
    main()
