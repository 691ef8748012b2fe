"""Each pixel's standard deviation, and the diagnostics that tell whether it predicts the PSNR."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dmpcs.numerics.transforms import compute_radial_frequency, dct
from dmpcs.solvers.problem import MIN_ITERATED_MEASUREMENT_COUNT
from dmpcs.uncertainty.base import SolvedBatch
from dmpcs.uncertainty.features import compute_features
from dmpcs.uncertainty.regression import load_regression
from dmpcs.uncertainty.simulation import ErrorSamples, simulate_errors

_BYTES_PER_PIXEL, _BYTES_PER_VALUE = 300, 100  # One channel's features; every channel's samples.
_CHUNK_PIXEL_COUNT = 1 << 17
# Chosen on the cases of benchmarks/fit_uncertainty_regression.py.
_MIN_MEASUREMENT_COUNT = 64  # Per channel.
_MIN_FREQUENCY_COUNT, _MIN_FREQUENCY_RATE = 32, 0.06  # The rate is per measurement.
_MAX_WHITENESS, _MAX_WHITE_ERROR_FRACTION = 0.8, 0.4
_UNKNOWN_CONTRAST = 0.5  # An image's standard deviation over its root mean square.
_MIN_ENERGY_RATIO = 3.0  # Of the LMMSE estimate to its noise. Pure noise gives 1.


class Uncertainty(NamedTuple):
    std: Tensor
    """(batch, channel, height, width), in the image's units."""
    squared_error: Tensor
    """(batch,), the predicted sum of squared errors, or NaN where the diagnostics fail."""

    def merge_squared_error(self, solver_error: Tensor | None) -> Tensor:
        """Prefer the solver's own (batch,) prediction, which is more accurate, if both exist."""
        if solver_error is None:
            return self.squared_error
        return self.squared_error.where((solver_error + self.squared_error).isnan(), solver_error)


def get_bytes_per_pixel(channel_count: int) -> int:
    """Return the approximate peak memory of `estimate_uncertainty`, outside the solver."""
    return _BYTES_PER_PIXEL + _BYTES_PER_VALUE * channel_count


def _predict_std(
    samples: ErrorSamples, sampling_rate: float, is_stack: bool
) -> tuple[Tensor, Tensor]:
    """Return the (batch, channel, height, width) std, and the (batch,) mean whiteness."""
    images, stds, whiteness = samples.images[0], [], []
    channel_count = math.ceil(_CHUNK_PIXEL_COUNT / math.prod(images.shape[2:]))
    for chunk in zip(*(x.flatten(1, 2).split(channel_count, 1) for x in samples), strict=True):
        features = compute_features(ErrorSamples(*chunk), sampling_rate, is_stack)
        stds.append(load_regression(images.device)(features))
        whiteness.append(features.whiteness)
    return torch.cat(stds).view_as(images), torch.cat(whiteness).view(len(images), -1).mean(1)


def _compute_energy(images: Tensor) -> Tensor:
    """Return the (batch,) sum of squares of `images`, without each channel's mean."""
    return (images - images.mean((2, 3), keepdim=True)).double().square().sum((1, 2, 3))


def _is_periodic(images: Tensor, measurement_count: int) -> Tensor:
    """Return the (batch,) mask of results with few frequencies, whose harmonics are unknown."""
    frequency = compute_radial_frequency(images.shape[2], images.shape[3], images.device)
    power = (dct(images) * frequency).double().square().sum(1).flatten(1)
    participation_ratio = power.sum(1).square() / power.square().sum(1)
    return participation_ratio < min(_MIN_FREQUENCY_COUNT, _MIN_FREQUENCY_RATE * measurement_count)


def _is_calibrated(samples: ErrorSamples, squared_error: Tensor, whiteness: Tensor) -> Tensor:
    """Return the (batch,) mask of the results that support an extrapolation to their error.

    If a result's structure is weaker than its error, or is only noise, the measurements may have
    missed most of the scene. A spectrum that does not fall with frequency makes that more likely.
    """
    energy, linear_energy, noise_energy = (
        _compute_energy(x[0]) for x in (samples.images, samples.linear_images, samples.noise_errors)
    )
    max_error = energy.where(whiteness < _MAX_WHITENESS, _MAX_WHITE_ERROR_FRACTION * energy)
    return (squared_error < max_error) & (linear_energy > _MIN_ENERGY_RATIO * noise_energy)


def estimate_uncertainty(batch: SolvedBatch) -> Uncertainty:
    """Return the uncertainty of `batch.images`, at the cost of three more reconstructions."""
    images, measurement_count = batch.images, batch.measurements.shape[1]
    sampling_rate = measurement_count / images[0].numel()
    samples = simulate_errors(batch.fill_unknown_noise())
    std, whiteness = _predict_std(samples, sampling_rate, batch.is_stack)
    squared_error = std.double().square().sum((1, 2, 3))
    is_calibrated = _is_calibrated(samples, squared_error, whiteness)
    is_calibrated &= ~_is_periodic(images, measurement_count)
    if measurement_count < _MIN_MEASUREMENT_COUNT * images.shape[1]:
        is_calibrated.fill_(False)
    if measurement_count < MIN_ITERATED_MEASUREMENT_COUNT * images.shape[1]:
        # So few measurements do not determine even the image's contrast.
        power = images.double().square().mean((2, 3), keepdim=True) * max(0, 1 - sampling_rate)
        std = std.maximum(_UNKNOWN_CONTRAST * power.sqrt().float())
    return Uncertainty(std, squared_error.where(is_calibrated, math.nan))
