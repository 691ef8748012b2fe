"""Reconstructing a spectral cube from the few spectra that span it.

All bands share the operator, so a linear transform across bands commutes with it. Each principal
component averages the noise of many bands, and only those above the noise need a solver.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dmpcs.numerics.linalg import compute_mean_square
from dmpcs.stacks.base import Stack, StackDecomposition
from dmpcs.stacks.lines import fit_lines

# Chosen on two validation cubes.
_MIN_RELATIVE_SCALE = 0.03  # Of a band's contrast. The linear estimate serves weaker structure.
_MAX_COMPONENT_COUNT = 32
_MIN_CORRELATION = 0.7
_MIN_INDEPENDENT_POWER = 2.0  # Of a whitened band.
_CONFIDENCE_MARGIN = 3.0  # In standard errors of a band's noise power.


def _find_independent_bands(covariance: Tensor) -> Tensor:
    """Return a mask of the strong bands that resemble no other. Mixing them would lose sparsity."""
    power = covariance.diagonal()
    signal_std = (power - 1).clamp(min=1).sqrt()
    correlation = (covariance / signal_std / signal_std[:, None]).abs().fill_diagonal_(0)
    # Only another strong band can show a correlation above the noise.
    is_strong = power > _MIN_INDEPENDENT_POWER + 1
    return is_strong & ((correlation * is_strong).amax(1) < _MIN_CORRELATION)


def _find_spectral_basis(whitened: Tensor) -> Tensor:
    """Return orthonormal (component, band) spectra that span the signal in `whitened`."""
    band_count, measurement_count = whitened.shape
    covariance = whitened @ whitened.T / measurement_count
    is_independent = _find_independent_bands(covariance)
    identity = torch.eye(band_count).to(whitened)
    dependent = (~is_independent).nonzero()[:, 0]
    variances, spectra = torch.linalg.eigh(covariance[dependent][:, dependent])
    # The upper edge of the Marchenko-Pastur distribution: the largest variance of pure noise.
    threshold = (1 + math.sqrt(len(dependent) / measurement_count)) ** 2
    count = min(max(1, int((variances > threshold).sum())), _MAX_COMPONENT_COUNT)
    return torch.cat([spectra.flip(1)[:, :count].T @ identity[dependent], identity[is_independent]])


def _estimate_remainder(stack: Stack, residual: Tensor, noise_variance: Tensor) -> Tensor:
    """Return the (band, height, width) LMMSE estimate from the `residual` outside the basis."""
    gram, margin = stack.gram, _CONFIDENCE_MARGIN * math.sqrt(2 / residual.shape[1])
    excess = compute_mean_square(residual) - (1 + margin) * noise_variance
    images = residual.new_zeros(len(residual), *stack.operator.input_shape[1:])
    if (has_signal := excess[:, 0] > 0).any():
        std = excess[has_signal].sqrt()
        regularization = noise_variance[has_signal] * gram.variances.mean() / std**2
        correction = gram.compute_correction(
            (residual[has_signal] / std).float(), regularization.float() + gram.min_regularization
        )
        images[has_signal] = correction[:, 0] * std[..., None]
    return images


def decompose_bands(stack: Stack, noise_std: Tensor) -> StackDecomposition:
    """Return the spectral components of `stack`, whose bands have the (band, 1) `noise_std`.

    Multiplying a band and its noise by a gain multiplies its result by that gain.
    """
    centered, means = stack.center_measurements(noise_std)
    scales = (noise_std**2 + _MIN_RELATIVE_SCALE**2 * compute_mean_square(centered)).sqrt()
    gains = scales.reciprocal().nan_to_num(0, 0)  # A constant, noiseless band has a scale of 0.
    whitened, noise_variance = centered * gains, (noise_std * gains) ** 2
    basis = _find_spectral_basis(whitened)
    # An eigenvector's sign is arbitrary; choose the one that gives a positive mean.
    basis = basis * (basis @ (means * gains)).sign().add(0.5).sign()

    remainder = _estimate_remainder(stack, whitened - basis.T @ (basis @ whitened), noise_variance)
    # Unit-norm spectra keep the components in the measurements' units.
    synthesis = basis.T * scales
    analysis = synthesis.norm(dim=0)[:, None] * basis * gains.T
    synthesis = normalize(synthesis, dim=0, eps=1e-300)
    offset = remainder * scales[..., None] + (means - synthesis @ (analysis @ means))[..., None]
    # The first component has most of the error, so its estimate is the mean over both signs.
    analysis, synthesis[:, 0] = torch.cat([analysis, -analysis[:1]]), synthesis[:, 0] / 2
    synthesis = torch.cat([synthesis, -synthesis[:, :1]], 1)

    def merge_channels(images: Tensor) -> Tensor:
        cube = torch.tensordot(synthesis, images, 1) + offset
        fitted = stack.gram.operator(
            ((cube - means[..., None]) * gains[..., None]).float()[:, None]
        )
        return cube + fit_lines(stack.gram, whitened.float() - fitted) * scales[..., None]

    component_noise_std = (analysis**2 @ noise_std**2).sqrt()
    return StackDecomposition(analysis @ stack.measurements, component_noise_std, merge_channels)
