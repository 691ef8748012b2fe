"""Estimating an unknown noise level under any operator, without evaluating the image network.

The measurements, a white-noise probe and a natural-image probe all go through the same LMMSE solve
and Haar transform. Any energy statistic of a subband, over the same statistic of the noise probe,
bounds the noise variance from above. Noise makes these bounds equal across subbands and image
regions, whereas images are sparse. A small regression maps them to the level that costs the least
PSNR, so it returns less than the true level, or 0, where the signal masks the noise.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from dmpcs.models.registry import NOISE_REGRESSION_WEIGHTS
from dmpcs.numerics.linalg import create_generator
from dmpcs.numerics.transforms import idct
from dmpcs.operators.gram import GramFactorization
from dmpcs.solvers.problem import MIN_ITERATED_MEASUREMENT_COUNT, InverseProblem

# benchmarks/fit_noise_regression.py must be run again after a change to these.
_RELATIVE_REGULARIZATION = 0.01
_PROBE_PIXEL_COUNT, _MAX_PROBE_COUNT = 8192, 8
_LEVEL_COUNT = 4
_WINDOW_SIZE = 4
_WINDOW_QUANTILES, _COEFFICIENT_QUANTILES = (0.01, 0.1, 0.4), (0.3, 0.6)
_MIN_SUBBAND_SIZE, _MAX_SUBBAND_SIZE = 8, 4096
_MAX_LOG_RATIO = 10
_FEATURE_COUNT, _HIDDEN_SIZE = 14, 32

_MIN_FRACTION = 0.02  # Of the upper bound. A lower estimate becomes 0.


class NoiseFeatures(NamedTuple):
    """The input of `NoiseRegression`."""

    subbands: Tensor
    """(batch, subband, feature), which are independent of the measurements' units."""
    max_noise_std: Tensor
    """(batch, 1), the lowest upper bound from a subband's mean energy."""


class NoiseRegression(nn.Module):
    """A permutation-invariant network, so that any number of subbands can be its input."""

    def __init__(self) -> None:
        super().__init__()
        size = _HIDDEN_SIZE
        self.encoder = nn.Sequential(
            nn.Linear(_FEATURE_COUNT, size), nn.SiLU(), nn.Linear(size, 2 * size)
        )
        self.head = nn.Sequential(nn.Linear(size, size), nn.SiLU(), nn.Linear(size, 1))

    def forward(self, subbands: Tensor) -> Tensor:
        """Map (batch, subband, feature) to the (batch, 1) fraction of `max_noise_std`."""
        values, logits = self.encoder(subbands).chunk(2, 2)
        return 1.2 * self.head((values * logits.softmax(1)).sum(1)).sigmoid()


@cache
def _load_regression(device: torch.device) -> NoiseRegression:
    with torch.random.fork_rng([]):
        regression = NoiseRegression()
    regression.load_state_dict(load_file(NOISE_REGRESSION_WEIGHTS))
    return regression.to(device, torch.float32).requires_grad_(False)


def _split_axis(images: Tensor, axis: int) -> list[Tensor]:
    """Return the Haar approximation and detail along `axis`, or `images` if its length is 1."""
    if (length := images.shape[axis] // 2) == 0:
        return [images]
    even, odd = images.narrow(axis, 0, 2 * length).unflatten(axis, (length, 2)).unbind(axis + 1)
    return [(even + odd) * math.sqrt(0.5), (even - odd) * math.sqrt(0.5)]


def _iterate_haar_details(images: Tensor) -> Iterator[Tensor]:
    """Yield each level's (batch, orientation, height, width) details of (batch, height, width)."""
    for _ in range(_LEVEL_COUNT):
        images, *details = (b for a in _split_axis(images, 1) for b in _split_axis(a, 2))
        if images[0].numel() >= _MIN_SUBBAND_SIZE:
            yield torch.stack(details, 1)


def _compute_quantiles(values: Tensor, quantiles: tuple[float, ...]) -> list[Tensor]:
    ordered = values.flatten(2).sort().values
    return [ordered[..., int(quantile * ordered.shape[2])] for quantile in quantiles]


def _compute_energy_statistics(details: Tensor) -> Tensor:
    """Return (batch, orientation, statistic): the mean, then quantiles of the local energy."""
    energy, (height, width) = details.square(), details.shape[2:]
    rows = min(height, _WINDOW_SIZE**2 // min(width, _WINDOW_SIZE))
    window = rows, min(width, _WINDOW_SIZE**2 // rows)
    windows = avg_pool2d(energy, window, [math.ceil(size / 2) for size in window])
    statistics = [energy.mean((2, 3)), *_compute_quantiles(windows, _WINDOW_QUANTILES)]
    return torch.stack([*statistics, *_compute_quantiles(energy, _COEFFICIENT_QUANTILES)], 2)


def _sample_probes(gram: GramFactorization, seed: int) -> Tensor:
    """Return measurements of unit white noise, then as many of Gaussian images under the prior."""
    operator, generator = gram.operator, create_generator(seed)
    count = min(math.ceil(_PROBE_PIXEL_COUNT / math.prod(operator.input_shape)), _MAX_PROBE_COUNT)
    noise, coefficients = (
        torch.randn(count, *shape, generator=generator).to(gram.device)
        for shape in ((operator.measurement_count,), operator.input_shape)
    )
    return torch.cat([noise, operator(idct(coefficients * gram.prior_variance.sqrt()))])


def compute_noise_features(problem: InverseProblem[Any], seed: int) -> NoiseFeatures:
    """Return the features of the first channel of `problem`, which was built for zero noise."""
    gram, batch_size = problem.gram, len(problem.measurements)
    y = torch.cat([problem.measurements, _sample_probes(gram, seed)])
    regularization = _RELATIVE_REGULARIZATION * gram.variances.median()
    images = gram.compute_correction(y, regularization.expand(len(y), 1))[:, 0]
    levels = list(_iterate_haar_details(images))
    statistics = torch.cat([*map(_compute_energy_statistics, levels)], 1).add(1e-30).log()
    noise, signal = (probes.mean(0) for probes in statistics[batch_size:].chunk(2))
    log_bounds, log_snr = statistics[:batch_size] - noise, signal - noise
    log_bound = log_bounds[..., 0].amin(1, keepdim=True)

    log_sizes = [
        torch.full_like(level[0, :, 0, 0], min(level[0, 0].numel(), _MAX_SUBBAND_SIZE)).log()
        for level in levels
    ]
    log_rate = math.log(y.shape[1] / math.prod(gram.operator.input_shape))
    log_snr = log_snr - log_snr[:, 0].min()
    operator_features = [
        log_snr[:, 0],
        log_snr[:, 2] - log_snr[:, 0],
        noise[:, 0] - noise[:, 0].max(),
        noise[:, 2] - noise[:, 0],
        signal[:, 0] - signal[:, 0].max(),
        torch.cat(log_sizes) - 5,
        torch.full_like(noise[:, 0], log_rate),
    ]
    log_ratios = log_bounds - log_bound[..., None]
    features = [
        log_ratios,
        log_ratios[..., :1] - log_snr[:, :1],
        torch.stack(operator_features, 1).expand(batch_size, -1, -1),
    ]
    subbands = torch.cat(features, 2).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO) / 2
    return NoiseFeatures(subbands, (log_bound / 2).exp() * problem.scale)


def predict_noise_std(
    problem: InverseProblem[Any], seed: int, min_std: Tensor | float = 0
) -> Tensor:
    """Return the (batch, 1) noise std in measurement units, or 0 with too few values to tell.

    `problem` was built for zero noise. The result is at least `min_std`, unless a constant image
    region rules that out.
    """
    _, height, width = problem.operator.input_shape
    subband_size = max(1, height // 2) * max(1, width // 2)
    has_few_measurements = problem.operator.measurement_count < MIN_ITERATED_MEASUREMENT_COUNT
    if has_few_measurements or subband_size < _MIN_SUBBAND_SIZE:
        return torch.zeros_like(problem.scale)
    subbands, max_noise_std = compute_noise_features(problem, seed)
    fraction = _load_regression(subbands.device)(subbands)
    bound_count = 1 + len(_WINDOW_QUANTILES) + len(_COEFFICIENT_QUANTILES)
    lowest_bound = max_noise_std * subbands[..., :bound_count].flatten(1).amin(1, True).exp()
    noise_std = max_noise_std * fraction * (fraction > _MIN_FRACTION)
    return noise_std.maximum(lowest_bound.clamp(max=min_std))
