"""Restoring narrow spectral lines in small regions.

Such a line has too little total energy for a strong principal component, but a filter that is
matched to its position finds it in the residual, far above the noise. Measurements are float32
(band, measurement_count), in the basis of `gram`.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize, pad

from dmpcs.numerics.filters import apply_gaussian_blur
from dmpcs.numerics.linalg import compute_inner_product, create_generator, sample_signs
from dmpcs.operators.gram import GramFactorization
from dmpcs.solvers.normalization import compute_dc_responses

_REGION_SIGMAS = (0.7, 2.0)  # In pixels.
_LINE_WIDTHS = (1, 3, 9)  # In bands.
_MARGIN_SIZE = 2  # In pixels, around a detection.
_THRESHOLD_MARGIN = 0.4  # In standard deviations, above the expected maximum of pure noise.
_MIN_REGION_SCORE = 4.5  # In standard deviations.
_FIT_ITERATION_COUNT = 2
_PROBE_COUNT = 64
_PROBE_SEED = 0


def _remove_mean_response(gram: GramFactorization, measurements: Tensor) -> Tensor:
    """Project out the response to a constant image, which dominates under 0/1 patterns."""
    response = normalize(compute_dc_responses(gram)).float()
    return measurements - measurements @ response.T * response


def _backproject(gram: GramFactorization, measurements: Tensor, sigma: float) -> Tensor:
    """Return (band, height, width) images blurred by `sigma`; white noise gives unit variance."""
    shape = _PROBE_COUNT, measurements.shape[1]
    probes = sample_signs(shape, measurements, create_generator(_PROBE_SEED))
    images = gram.operator.adjoint(_remove_mean_response(gram, torch.cat([probes, measurements])))
    images = apply_gaussian_blur(images[:, 0], sigma)
    variance = apply_gaussian_blur(images[:_PROBE_COUNT].square().mean(0), sigma)
    return (images[_PROBE_COUNT:] * variance.maximum(variance.mean()).rsqrt()).nan_to_num(0, 0, 0)


def _dilate(is_detected: Tensor) -> Tensor:
    return max_pool2d(is_detected.float(), 2 * _MARGIN_SIZE + 1, 1, _MARGIN_SIZE)


def compute_diffuse_fraction(gram: GramFactorization, measurements: Tensor) -> Tensor:
    """Return the (band, 1) power away from any small bright region, over the total power."""
    scores = _backproject(gram, measurements, _REGION_SIGMAS[0])
    scores = scores * scores.square().mean((1, 2), keepdim=True).rsqrt()
    is_diffuse = 1 - _dilate(scores.abs() > _MIN_REGION_SCORE)
    power = _backproject(gram, measurements, 0).square()
    fraction = (power * is_diffuse).sum((1, 2)) / is_diffuse.sum((1, 2)) / power.mean((1, 2))
    return fraction.nan_to_num(1).clamp(max=1)[:, None]


def _detect_lines(gram: GramFactorization, residual: Tensor) -> Tensor:
    """Return a (band, height, width) mask of where `residual` exceeds noise of unit variance."""
    threshold = math.sqrt(2 * math.log(residual.numel())) + _THRESHOLD_MARGIN
    detections = []
    for sigma in _REGION_SIGMAS:
        scores = _backproject(gram, residual, sigma)
        for width in (width for width in _LINE_WIDTHS if width <= len(scores)):
            sums = scores.unfold(0, width, 1).sum(3)
            # Adjacent bands can have correlated noise, which the measured variance includes.
            variance = sums.square().mean((1, 2), keepdim=True).clamp(min=width)
            is_line = sums.square() > threshold**2 * variance
            padding = 0, 0, 0, 0, width - 1, width - 1
            detections.append(pad(is_line, padding).unfold(0, width, 1).any(3))
    return torch.stack(detections).any(0)


def fit_lines(gram: GramFactorization, residual: Tensor) -> Tensor:
    """Return (band, height, width) images that fit `residual` where it is significant.

    `residual` has at most unit noise. The images are 0 everywhere else.
    """
    is_detected = _detect_lines(gram, residual)
    images = torch.zeros_like(is_detected, dtype=residual.dtype)
    if not (has_line := is_detected.flatten(1).any(1)).any():
        return images
    mask = _dilate(is_detected[has_line][:, None])
    residual = _remove_mean_response(gram, residual[has_line])
    for _ in range(_FIT_ITERATION_COUNT):  # Steepest descent, with an exact line search.
        gradient = mask * gram.operator.adjoint(residual)
        direction = mask * apply_gaussian_blur(gradient, _REGION_SIGMAS[0])
        response = _remove_mean_response(gram, gram.operator(direction))
        step_size = compute_inner_product(response, residual) / response.square().sum(1, True)
        step_size = step_size.nan_to_num(0, 0, 0)
        images[has_line] += step_size[..., None] * direction[:, 0]
        residual = residual - step_size * response
    return images
