"""Fit the regression behind `--uncertainty`.

Usage: fit_uncertainty_regression.py collect CACHE_DIRECTORY VALIDATION_DIRECTORY CASE_COUNT
       fit_uncertainty_regression.py fit CACHE_DIRECTORY

`collect` adds stress cases and larger Fourier cases, and skips the cases that are in the cache.
`fit` replaces the bundled regression.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from uncertainty_cases import sample_case, sample_fourier_case

from dmpcs.config import ReconstructionConfig
from dmpcs.io.images import find_images
from dmpcs.io.model_selection import ModelSelector
from dmpcs.measurement import Measurement
from dmpcs.models.registry import UNCERTAINTY_REGRESSION_WEIGHTS
from dmpcs.numerics.filters import compute_local_power
from dmpcs.operators.factory import get_shared_operator
from dmpcs.runtime.devices import configure_allocator
from dmpcs.solver_registry import build_solver_plan
from dmpcs.solver_setup import build_solved_batch, start_solvers
from dmpcs.uncertainty.features import compute_features
from dmpcs.uncertainty.regression import UncertaintyRegression, compute_kernel
from dmpcs.uncertainty.simulation import ErrorSamples, simulate_errors

CPU = torch.device("cpu")
MAX_LOG_FACTOR = 7  # A case above it is a scene in the null space, with a constant result.
RIDGE, HUBER_THRESHOLD, SYNTHETIC_WEIGHT = 0.3, 0.6, 0.5
PIXELS_PER_CASE, STEP_COUNT, BATCH_SHAPE = 2048, 1500, (32, 64)
TARGET_SIGMA, DEGREES_OF_FREEDOM, FEATURE_JITTER = 1.5, 8, 0.2


@torch.no_grad()
def collect_case(image: np.ndarray, measurement: Measurement, labels: dict) -> dict:
    operator = get_shared_operator(measurement.operator, CPU)
    operator = operator.select_single_channel() if measurement.is_stack else operator
    config = ReconstructionConfig(preset=labels["preset"])
    plan = build_solver_plan(operator, config, ModelSelector((), CPU))
    noise_std, (*_, snapshot) = start_solvers(plan, [measurement])
    images = snapshot.compute_estimate().images
    samples = simulate_errors(build_solved_batch(plan, [measurement], noise_std, images))
    reference = torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1).float()
    return labels | {"samples": tuple(samples), "errors": images - reference}


def collect_cases(cache_directory: Path, validation_directory: Path, case_count: int) -> None:
    photographs = [Image.open(path) for path in find_images(validation_directory)]
    samplers = [
        (partial(sample_case, is_stress=False), case_count),
        (partial(sample_case, is_stress=True), case_count // 4),
        (sample_fourier_case, case_count // 19),
    ]
    for group, (sample, count) in enumerate(samplers):
        for index in range(count):
            if not (path := cache_directory / f"{group}{index:04}.pt").exists():
                torch.save(collect_case(*sample(index, photographs)), path)


def load_case(path: Path) -> dict:
    case = torch.load(path, weights_only=False)
    samples, errors = ErrorSamples(*(x[:, 0] for x in case.pop("samples"))), case["errors"][0]
    features = compute_features(samples, case["rate"], case["channel_type"] in ("bands", "frames"))
    log_factors = (errors.square().mean((1, 2)) / features.base_std.square().mean((1, 2))).log()
    arrays = {"images": samples.images[0], "errors": errors, "log_factors": log_factors}
    return case | arrays | {"features": features}


def fit_kernel_regression(cases: list[dict]) -> tuple[Tensor, Tensor]:
    """Return the centers and dual weights, by ridge regression with Huber's weights."""
    channels = [(case, {0, len(case["errors"]) - 1}) for case in cases]
    rows = [(case, index) for case, indices in channels for index in indices]
    centers = torch.stack([case["features"].channel_values[index] for case, index in rows])
    targets = torch.stack([case["log_factors"][index] for case, index in rows]).double()
    weights = [1 if case["source"] == "photograph" else SYNTHETIC_WEIGHT for case, _ in rows]
    kernel, residuals = compute_kernel(centers, centers), torch.zeros_like(targets)
    for _ in range(3):
        ridge = RIDGE / torch.tensor(weights) * (residuals.abs() / HUBER_THRESHOLD).clamp(min=1)
        inverse = torch.linalg.inv(kernel + ridge.diag())
        residuals = inverse @ targets / inverse.diagonal()  # Those of leave-one-out.
    return centers, inverse @ targets


def sample_pixels(case: dict) -> tuple[Tensor, Tensor]:
    """Return the features of random pixels, and their local error's power over the bootstrap's."""
    values, _, base_std, _ = case["features"]
    indices = torch.randint(base_std.numel(), (PIXELS_PER_CASE,))
    ratios = compute_local_power(case["errors"], TARGET_SIGMA) / base_std**2
    # The kernel regression sets the level, so the network learns only the distribution.
    ratios = ratios * (-case["log_factors"][:, None, None]).exp()
    return values.flatten(0, 2)[indices], ratios.flatten()[indices] + 1e-3


def fit_pixel_network(network: nn.Module, cases: list[dict]) -> None:
    """Maximize the likelihood of Student's t distribution, whose tails tolerate outliers."""
    values, ratios = map(torch.stack, zip(*map(sample_pixels, cases), strict=True))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, STEP_COUNT)
    for case_indices in torch.randint(len(cases), (STEP_COUNT, BATCH_SHAPE[0], 1)):
        indices = case_indices, torch.randint(PIXELS_PER_CASE, BATCH_SHAPE)
        jitter = FEATURE_JITTER * torch.randn(BATCH_SHAPE[0], 1, values.shape[2])
        log_factors = network(values[indices] + jitter)[..., 0]
        scores = ratios[indices] * (-log_factors).exp() / (DEGREES_OF_FREEDOM - 2)
        optimizer.zero_grad()
        ((DEGREES_OF_FREEDOM + 1) * scores.log1p() + log_factors).mean().backward()
        optimizer.step()
        schedule.step()


def fit_regression(cases: list[dict]) -> UncertaintyRegression:
    torch.manual_seed(0)
    cases = [case for case in cases if (case["log_factors"].abs() < MAX_LOG_FACTOR).all()]
    regression = UncertaintyRegression(*fit_kernel_regression(cases))
    fit_pixel_network(regression.pixel_network, cases)
    return regression.requires_grad_(False)


def main() -> None:
    configure_allocator()
    command, cache_directory, *arguments = sys.argv[1:]
    if command == "collect":
        collect_cases(Path(cache_directory), Path(arguments[0]), int(arguments[1]))
    else:
        cases = [*map(load_case, sorted(Path(cache_directory).glob("*.pt")))]
        save_file(fit_regression(cases).state_dict(), UNCERTAINTY_REGRESSION_WEIGHTS)


if __name__ == "__main__":
    main()
