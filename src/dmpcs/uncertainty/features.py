"""Features of the simulated errors, which do not depend on the image's units.

Each channel is treated as a gray image. A band is the difference of two Gaussian blurs.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct
from dmpcs.uncertainty.simulation import ErrorSamples

PIXEL_FEATURE_COUNT = 28

# benchmarks/fit_uncertainty_regression.py must be run again after a change to these.
_FINE, _MEDIUM, _COARSE = 0.8, 2.0, 6.0  # The windows' standard deviations, in pixels.
_BAND_SIGMAS = (0.0, 0.6, 1.2, 2.4, 4.8)
_MIN_POWER = 1e-8  # Relative to a channel's variance.
_MIN_LOCAL_FRACTION = 1e-4  # Of a map's mean. It is above the rounding error of a blur.
_MAX_LOG_RATIO = 9.0
_FREQUENCY_EXPONENTS = (1, 2, 3, 5)
_SLOPE_GAIN = 6  # Gains like this one give the features similar ranges.
_DEVIATION_WEIGHT = 0.003  # It keeps `base_std` positive if a solver fails to a constant image.


class Features(NamedTuple):
    """The regression's input."""

    pixel_values: Tensor
    """Float16 (channel, height, width, feature)."""
    channel_values: Tensor
    """(channel, feature)."""
    base_std: Tensor
    """(channel, height, width), the local root mean square of the bootstrap errors."""
    whiteness: Tensor
    """(channel,), 0 for the natural image spectrum, and about 1 or more for white noise."""


def _compute_power(samples: Tensor) -> Tensor:
    return samples.square().mean(0)


def _average_pixels(images: Tensor) -> Tensor:
    return images.mean((-2, -1), keepdim=True)


def _compute_log(power: Tensor) -> Tensor:
    return (power + _MIN_POWER).log()


class _FilterBank:
    """Gaussian windows and bands, as responses of the DCT coefficients of images like `like`."""

    def __init__(self, like: Tensor) -> None:
        frequency = compute_radial_frequency(like.shape[-2], like.shape[-1], like.device)
        # The clamp avoids subnormal numbers, which are slow.
        self._windows = {
            sigma: (-0.5 * (math.pi * sigma * frequency) ** 2).clamp(min=-20).exp()
            for sigma in (_FINE, _MEDIUM, _COARSE, *_BAND_SIGMAS)
        }
        self.bands = [self._windows[a] - self._windows[b] for a, b in pairwise(_BAND_SIGMAS)]
        self._weights = torch.stack([self._windows[0.0], *self.bands], 2).flatten(0, 1).square()

    def compute_local_logs(self, power: Tensor, *sigmas: float) -> list[Tensor]:
        """Return the logarithm of the mean of `power` in the window of each of `sigmas`."""
        coefficients, floor = dct(power), _MIN_LOCAL_FRACTION * _average_pixels(power)
        means = (idct(coefficients * self._windows[sigma]).clamp(min=0) for sigma in sigmas)
        return [_compute_log(mean + floor) for mean in means]

    def average_bands(self, spectrum: Tensor) -> Tensor:
        """Return the (channel, 1 + band) power of a `spectrum`: in total, then in each band."""
        return spectrum.flatten(1) @ self._weights / len(self._weights)


def _iterate_pixel_features(
    samples: ErrorSamples, filters: _FilterBank, log_base: Tensor, log_missed: Tensor
) -> Iterator[Tensor]:
    """Yield the logarithms of local powers over the base power, and describe the operator."""
    images, linear_images, bootstrap_errors, _, probe_errors, noise_errors = samples
    coefficients, all_sigmas = dct(images[0]), (_FINE, _MEDIUM, _COARSE)
    for power, sigmas in (
        (_compute_power(bootstrap_errors), (_FINE, _COARSE)),
        (bootstrap_errors.mean(0).square(), (_MEDIUM,)),
        (_compute_power(images - linear_images), all_sigmas),
        (_compute_power(noise_errors), (_COARSE,)),
        *((idct(coefficients * band).square(), all_sigmas) for band in filters.bands),
    ):
        yield from (log - log_base for log in filters.compute_local_logs(power, *sigmas))

    probe_power = _compute_power(probe_errors)
    fine, medium, coarse = filters.compute_local_logs(probe_power, *all_sigmas)
    yield from (coarse - log_base, _compute_log(probe_power) - medium, fine - medium)
    yield from (medium - coarse, coarse - _compute_log(_average_pixels(probe_power)))
    yield from log_missed.T[1:, :, None, None]


def _compute_log_sparsity(samples: Tensor) -> Tensor:
    """Return each channel's squared mean magnitude over its mean square, as (channel, 1) logs."""
    magnitudes = samples.transpose(0, 1).flatten(1).abs()
    return _compute_log(magnitudes.mean(1, True) ** 2) - _compute_log(
        magnitudes.square().mean(1, True)
    )


def _compute_log_contrasts(coefficients: ErrorSamples) -> Tensor:
    """Return (channel, exponent) logs of the result's power over that of the recovered probes.

    A higher exponent gives more weight to the highest measured frequencies.
    """
    power = _compute_power(coefficients.images)
    recovered = _compute_power(coefficients.probes - coefficients.probe_errors)
    recovered += _compute_power(coefficients.noise_errors)
    frequency = compute_radial_frequency(power.shape[1], power.shape[2], power.device).flatten()
    weights = torch.stack([frequency**exponent for exponent in _FREQUENCY_EXPONENTS], 1)
    return _compute_log(power.flatten(1) @ weights) - _compute_log(recovered.flatten(1) @ weights)


def _compute_channel_features(samples: ErrorSamples, filters: _FilterBank) -> list[Tensor]:
    """Return (channel, feature) statistics.

    The first is the log fraction that LMMSE misses, and the second the slope of the contrasts.
    """
    coefficients = ErrorSamples(*map(dct, samples))
    deviations = coefficients.images - coefficients.linear_images
    image, _, error, probe, probe_error, noise, deviation = (
        _compute_log(filters.average_bands(_compute_power(x))) for x in (*coefficients, deviations)
    )
    # A solver that shrinks a band of the replicates has also shrunk it in the result.
    covariance = -filters.average_bands(
        (coefficients.images * coefficients.bootstrap_errors).mean(0)
    )
    powers = image, error[:, 1:], deviation, noise[:, :1], probe_error[:, :1]
    contrasts = _compute_log_contrasts(coefficients)
    detail = idct(coefficients.images * filters.bands[0])
    sparse_samples = samples.bootstrap_errors, samples.images - samples.linear_images, detail
    return [
        probe_error - probe,
        _SLOPE_GAIN * contrasts.diff(),
        *(power - error[:, :1] for power in (*powers, contrasts + probe_error[:, :1])),
        4 * (covariance * (-image).exp()).clamp(-0.2, 1),
        3 * covariance * (-(image + error) / 2).exp(),
        *(3 * _compute_log_sparsity(x) for x in sparse_samples),
    ]


def compute_features(samples: ErrorSamples, sampling_rate: float, is_stack: bool) -> Features:
    """Return the features of (sample, channel, height, width) `samples`.

    `is_stack` is whether the solver averaged the noise of the channels.
    """
    images, base_power = (
        samples.images[0].double(),
        _compute_power(samples.bootstrap_errors.double()),
    )
    base_power += _DEVIATION_WEIGHT * (images - samples.linear_images[0]).square()
    means = _average_pixels(images)
    scale = _average_pixels((images - means).square() + base_power).sqrt()
    samples = samples._replace(
        images=samples.images - means, linear_images=samples.linear_images - means
    )
    divisor = scale.where(scale > 0, 1)
    samples = ErrorSamples(*((x / divisor).float() for x in samples))
    filters = _FilterBank(images)
    (log_base,) = filters.compute_local_logs((base_power / divisor**2).float(), _MEDIUM)

    statistics = _compute_channel_features(samples, filters)
    labels = log_base.new_tensor([math.log(sampling_rate), is_stack]).expand(len(images), -1)
    channel_values = torch.cat([*statistics, labels], 1).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    pixel_values = images.new_empty((PIXEL_FEATURE_COUNT, *images.shape), dtype=torch.float16)
    log_ratios = _iterate_pixel_features(samples, filters, log_base, statistics[0])
    for values, log_ratio in zip(pixel_values, log_ratios, strict=True):
        values.copy_(log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO) / 2)
    base_std = ((log_base / 2).exp() * scale).float()
    whiteness = statistics[1].sum(1) / _SLOPE_GAIN
    return Features(pixel_values.movedim(0, 3), channel_values, base_std, whiteness)
