"""The inverse of the measurements' covariance, which ignores offset, drift and missing values."""

import math
from functools import cached_property

import torch
from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance


class Precision:
    """P = (A C A^T + noise_variance I)^-1, with nuisance directions projected out.

    The nuisance directions are the image's mean, the rows of the (function, measurement) `basis`,
    and each measurement where `is_missing` is true. P y does not depend on y along any of them.
    """

    def __init__(
        self,
        covariance: MeasurementCovariance,
        noise_variance: float,
        basis: Tensor,
        is_missing: Tensor,
    ) -> None:
        self.covariance, self.noise_variance = covariance, noise_variance
        self.basis, self.is_missing = basis, is_missing
        self.weights = (covariance.variances + noise_variance).rsqrt()
        directions = torch.cat([covariance.flat_response[None], basis])
        if covariance.is_diagonal:
            self.weights = self.weights * ~is_missing
        else:
            indices = is_missing.nonzero()
            impulses = basis.new_zeros(len(indices), len(is_missing)).scatter_(1, indices, 1.0)
            directions = torch.cat([directions, impulses])
        whitened = covariance.rotate(directions) * self.weights
        norms = whitened.norm(dim=1)
        # A mean that no pattern measures leaves only rounding error in `flat_response`.
        is_measured = norms[0] ** 2 > 1e-9 * math.prod(covariance.image_shape)
        inverse_norms = torch.where(norms > 0, 1 / norms, 0)
        inverse_norms[0] *= is_measured
        whitened *= inverse_norms[:, None]
        values, vectors = torch.linalg.eigh(whitened @ whitened.T)
        transform = (vectors * values.rsqrt())[:, values > 1e-11]
        self._orthonormal = transform.T @ whitened
        self._to_coefficients = (transform * inverse_norms[:, None])[: len(basis) + 1].T

    def replace(self, basis: Tensor | None = None, is_missing: Tensor | None = None) -> "Precision":
        """Return the precision for other nuisance directions."""
        basis = self.basis if basis is None else basis
        is_missing = self.is_missing if is_missing is None else is_missing
        return Precision(self.covariance, self.noise_variance, basis, is_missing)

    def whiten(self, measurements: Tensor) -> Tensor:
        """Return rotated values of equal variance, whose squared norm is y^T P y."""
        whitened = self.covariance.rotate(measurements) * self.weights
        return whitened - whitened @ self._orthonormal.T @ self._orthonormal

    def apply(self, measurements: Tensor) -> Tensor:
        """Return P y."""
        return self.covariance.unrotate(self.whiten(measurements) * self.weights)

    def compute_rotated_residual(self, measurements: Tensor) -> Tensor:
        """Return the rotated `measurements` less their fit by the nuisance directions."""
        return self.whiten(measurements) * (self.covariance.variances + self.noise_variance).sqrt()

    def compute_nuisance_fraction(self, dual: Tensor) -> float:
        """Return the fraction of a dual vector's whitened energy along the nuisance directions."""
        whitened = (
            self.covariance.rotate(dual) * (self.covariance.variances + self.noise_variance).sqrt()
        )
        return float((self._orthonormal @ whitened).square().sum() / (whitened @ whitened + 1e-100))

    def fit_coefficients(self, measurements: Tensor) -> Tensor:
        """Return by generalized least squares the image's mean, then a factor per `basis` row."""
        whitened = self.covariance.rotate(measurements) * self.weights
        return whitened @ self._orthonormal.T @ self._to_coefficients

    @cached_property
    def prediction_stds(self) -> Tensor:
        """The error of predicting each measurement from the others; 0 where that is impossible.

        So `apply(y) * prediction_stds` are standardized leave-one-out residuals.
        """
        full = self.covariance.unrotate_diagonal(self.weights**2)
        nuisance = self.covariance.unrotate(self._orthonormal * self.weights).square().sum(0)
        return torch.where(full - nuisance > 1e-3 * full, (full - nuisance).rsqrt(), 0)
