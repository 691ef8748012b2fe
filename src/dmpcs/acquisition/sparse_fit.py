"""The image of least total variation that explains one channel's measurements.

It minimizes TV(x) + |y - A x - nuisance|^2 / (2 noise) by a preconditioned primal-dual method
(Chambolle and Pock, 2011). The minimum measures how much a model leaves unexplained, and the
dual variable shows which measurements the image resists.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dmpcs.acquisition.likelihood import compute_total_variation
from dmpcs.acquisition.precision import Precision
from dmpcs.numerics.linalg import create_generator, sample_signs
from dmpcs.numerics.transforms import dct, idct

_GRADIENT_VARIANCE = 0.008  # Of an image with the natural image spectrum.
_ITERATION_COUNT = 50
_LARGE_PIXEL_COUNT, _LARGE_ITERATION_COUNT = 1 << 17, 16  # Large images have evidence to spare.
_POWER_ITERATION_COUNT = 6
_ROUNDING_ERROR = 1e-9
_STEP_SIZE = 0.4  # For gradients of unit variance.
_NOISE_FRACTION = 0.2  # The Gaussian model takes sparse detail for noise.


class SparseFit(NamedTuple):
    """The solution for one choice of nuisance directions, in the units of the measurements."""

    precision: Precision
    image: Tensor
    """(1, 1, height, width), with a mean of 0."""
    prediction: Tensor
    """(measurement,): A applied to `image`."""
    dual: Tensor
    """(measurement,): the derivative of `objective` by each measurement, negated."""
    objective: float

    def compute_gain_over(self, other: "SparseFit") -> float:
        """Return the log-likelihood ratio of this fit over `other`, in nats."""
        return len(self.dual) * math.log(other.objective / self.objective)


class SparseSolver:
    """Solves for the covariance and the noise level of `precision`."""

    def __init__(self, precision: Precision) -> None:
        self._covariance = precision.covariance
        vertical, horizontal = (
            (2 * torch.sin(torch.arange(size) * math.pi / (2 * size))) ** 2
            for size in self._covariance.image_shape
        )
        self._inverse_laplacian = (vertical[:, None] + horizontal).reciprocal()[None, None]
        self._inverse_laplacian[..., 0, 0] = 0
        self._noise_variances = (
            _NOISE_FRACTION * precision.noise_variance + self._covariance.detail_variances
        ) / _GRADIENT_VARIANCE
        gram_norm = _STEP_SIZE * self._estimate_gram_norm(precision)
        # Detail within the bins can be a measurement's entire variance.
        detail_norm = bool(self._covariance.detail_variances.any()) / _GRADIENT_VARIANCE
        self._dual_step_size = 1 / (gram_norm + detail_norm)

    def _solve_poisson(self, images: Tensor) -> Tensor:
        return idct(dct(images) * self._inverse_laplacian)

    def _backproject(self, dual: Tensor) -> Tensor:
        return self._covariance.operator.adjoint(dual.float()[None])

    def _estimate_gram_norm(self, precision: Precision) -> float:
        """Return an upper estimate of the norm of L^-1 A^T P A, for the Laplacian L."""
        like = self._inverse_laplacian
        image = self._solve_poisson(sample_signs(like.shape, like, create_generator(0)))
        for _ in range(_POWER_ITERATION_COUNT):
            measurements = self._covariance.measure(image / (image.norm() + 1e-30))[0]
            image = self._solve_poisson(self._backproject(precision.apply(measurements)))
        return max(1.2 * float(image.norm()), 1e-3 / _GRADIENT_VARIANCE)

    def fit(self, y: Tensor, precision: Precision) -> SparseFit:
        """Fit the finite (measurement,) `y`, with the nuisance directions of `precision`."""
        covariance, whitened = self._covariance, precision.whiten(y)
        rounding_error = _ROUNDING_ERROR * (y * precision.weights).abs().mean()
        spread = float(whitened.square().mean().sqrt() + rounding_error)
        scale = spread * math.sqrt(_GRADIENT_VARIANCE) + 1e-100
        y = y / scale
        image = covariance.estimate_images(
            precision.compute_rotated_residual(y)[None], precision.noise_variance
        )
        image = extrapolated = image - image.mean()
        vertical, horizontal, dual = torch.zeros(()), torch.zeros(()), torch.zeros_like(y)
        is_large = covariance.is_binned or image.numel() > _LARGE_PIXEL_COUNT
        for _ in range(_LARGE_ITERATION_COUNT if is_large else _ITERATION_COUNT):
            vertical = vertical.add(extrapolated.diff(dim=-2), alpha=1 / _STEP_SIZE).clamp_(-1, 1)
            horizontal = horizontal.add(extrapolated.diff(), alpha=1 / _STEP_SIZE).clamp_(-1, 1)
            residual = covariance.measure(extrapolated)[0] - y - self._noise_variances * dual
            dual = dual + self._dual_step_size * precision.apply(residual)
            divergence = pad(vertical, (0, 0, 1, 1)).diff(dim=-2) + pad(horizontal, (1, 1)).diff()
            step = _STEP_SIZE / 2 * self._solve_poisson(divergence - self._backproject(dual))
            image, extrapolated = image + step, image + 2 * step
        prediction = covariance.measure(image)[0]
        # The Lagrangian is accurate to second order before the iteration has converged.
        data_term = dual @ (prediction - y - self._noise_variances / 2 * dual)
        objective = max(float(compute_total_variation(image)) + float(data_term), 1.0)
        return SparseFit(
            precision, image.double() * scale, prediction * scale, dual, objective * scale
        )
