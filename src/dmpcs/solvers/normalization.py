"""Building an `InverseProblem`: estimating an image's mean and contrast from its measurements.

`measurements` is float64 (batch, measurement_count), and `noise_std` is (batch, 1) in the same
units. Each operator capability has the estimator that its structure allows.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from dmpcs.numerics.linalg import (
    compute_inner_product,
    compute_mean_square,
    solve_conjugate_gradient,
)
from dmpcs.numerics.spectrum import NORMALIZED_STD
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.row_orthogonal import RowOrthogonalGram, RowOrthogonalOperator
from dmpcs.solvers.problem import InverseProblem, RowOrthogonalProblem

GramT = TypeVar("GramT", bound=GramFactorization)

_CONSTANT_IMAGE_THRESHOLD = 1e-12  # Contrast below this fraction of the mean is rounding error.
_DC_PRIOR_VARIANCE = 1e6  # It sets a mean that no pattern measures to 0.
_REWEIGHTING_COUNT = 4
_MIN_CONTRAST = 0.5  # Over the square root of a channel's number of direct measurements.
_CONFIDENCE_MARGIN = 2.0  # In standard errors of a channel's power in the random projections.


def _assemble_problem(
    gram: GramT,
    centered: Tensor,
    noise_std: Tensor,
    dc: Tensor,
    variance: Tensor,
    reference: Tensor,
) -> InverseProblem[GramT]:
    """Scale to `NORMALIZED_STD` an image of pixel `variance`, unless that is negligible."""
    std = variance.sqrt()
    is_constant = std <= _CONSTANT_IMAGE_THRESHOLD * reference
    gain = (NORMALIZED_STD / std).masked_fill(is_constant, 0)
    scale = (std / NORMALIZED_STD).masked_fill(is_constant, 0)
    noise_variance = (noise_std * gain).square().float()
    return InverseProblem(gram, (centered * gain).float(), noise_variance, dc, scale)


def build_uncentered_problem(gram: GramT, measurements: Tensor) -> InverseProblem[GramT]:
    """Only scale `measurements`, for the methods that use neither a prior nor the noise level."""
    zeros = measurements.new_zeros(len(measurements), 1)
    variance = compute_mean_square(measurements)
    return _assemble_problem(gram, measurements, zeros, zeros, variance, zeros)


def compute_dc_responses(gram: GramFactorization) -> Tensor:
    """Return the float64 (channel, measurement_count) response to each channel's unit DC."""
    channel_count, height, width = gram.operator.input_shape
    levels = torch.eye(channel_count, device=gram.device) / math.sqrt(height * width)
    images = (row[None, :, None, None].repeat(1, 1, height, width) for row in levels)
    return torch.cat([*map(gram.operator, images)]).double()


def _fit_dc_coefficients(
    gram: GramFactorization, measurements: Tensor, responses: Tensor, regularization: Tensor
) -> Tensor:
    """Return the (batch, channel) generalized least-squares weights of `responses`."""
    duals = torch.stack([gram.solve(response[None], regularization) for response in responses], 1)
    normal_matrix = duals @ responses.T
    return solve_conjugate_gradient(
        lambda v: (normal_matrix @ v[..., None])[..., 0] + v / _DC_PRIOR_VARIANCE,
        (duals @ measurements[..., None])[..., 0],
        len(responses),
    )


def build_problem(gram: GramT, measurements: Tensor, noise_std: Tensor) -> InverseProblem[GramT]:
    """Normalize rotated `measurements` of any operator, by reweighted least squares."""
    responses, max_variance = compute_dc_responses(gram), gram.variances.max()
    regularization = torch.zeros_like(noise_std)
    for _ in range(_REWEIGHTING_COUNT):
        dc = _fit_dc_coefficients(gram, measurements, responses, regularization)
        centered = measurements - dc @ responses
        power = gram.estimate_signal_power(centered, noise_std**2, regularization)
        # An image far below the noise level cannot be distinguished from noise.
        floor = (0.05 * noise_std**2).maximum(1e-9 * compute_mean_square(centered)) / max_variance
        power = power.maximum(floor)
        regularization = (noise_std**2 / power).nan_to_num(0)
    reference = dc.abs().amax(1, keepdim=True) / math.prod(gram.operator.input_shape[1:])
    variance = power.detach() * NORMALIZED_STD**2
    return _assemble_problem(gram, centered, noise_std, dc, variance, reference)


def build_gaussian_problem(
    gram: GramT, measurements: Tensor, noise_std: Tensor
) -> InverseProblem[GramT]:
    """Normalize `measurements` of an i.i.d. Gaussian matrix, which preserves energy."""
    response, pixel_count = compute_dc_responses(gram), math.prod(gram.operator.input_shape)
    dc = compute_inner_product(measurements, response) / compute_inner_product(response, response)
    centered = measurements - dc * response
    variance = compute_inner_product(centered, centered) / pixel_count
    return _assemble_problem(gram, centered, noise_std, dc, variance, dc.abs() / pixel_count**0.5)


def _estimate_channel_power(operator: RowOrthogonalOperator, projections: Tensor) -> Tensor:
    """Return a lower confidence bound on each channel's fraction of the projections' power."""
    ratio, coefficient_count = operator.undersampling_ratio, len(operator.weights)
    unit_projections = (projections * compute_mean_square(projections).rsqrt()).float()
    backprojection = operator.apply_hartley_adjoint(unit_projections / ratio)
    interference_variance = 1 / ratio - 1
    relative_error = math.sqrt(2 / (coefficient_count * operator.input_shape[0]))
    power = operator.sum_by_channel(backprojection**2 - interference_variance) / coefficient_count
    return (power - _CONFIDENCE_MARGIN * interference_variance * relative_error).nan_to_num(0)


def _estimate_contrasts(
    operator: RowOrthogonalOperator, low_by_channel: Sequence[Tensor], projections: Tensor
) -> Tensor:
    """Use each channel's direct measurements, or the projections where they show more power."""
    if len(low_by_channel) == 1:
        return projections.new_ones(len(projections), 1).float()
    energies = torch.cat([compute_inner_product(low, low) for low in low_by_channel], 1)
    fractions = (energies / energies.sum(1, keepdim=True)).nan_to_num(1).float()
    floors = [_MIN_CONTRAST**2 / count for count in operator.low_frequency_counts]
    fractions = fractions.maximum(fractions.new_tensor(floors))
    if operator.projection_count:
        unit_gram = RowOrthogonalGram(operator, torch.ones_like(fractions[:1]))
        unit_power = operator.sum_by_channel(unit_gram.high_variance)
        total_power = compute_inner_product(fractions, unit_power)
        measured = _estimate_channel_power(operator, projections) * total_power / unit_power
        fractions = fractions.maximum(measured)
    return fractions.sqrt()


def build_row_orthogonal_problem(
    operator: RowOrthogonalOperator, measurements: Tensor, noise_std: Tensor
) -> RowOrthogonalProblem:
    """Normalize `measurements` of the `spectral` operator, which include each channel's DC."""
    centered = measurements.to(torch.float64, copy=True)
    low, projections = operator.split_measurements(centered)
    low_by_channel = low.split(operator.low_frequency_counts, 1)
    dc = torch.cat([values[:, :1].sum(1, keepdim=True) for values in low_by_channel], 1)
    for values in low_by_channel:
        values[:, :1].zero_()

    gram = RowOrthogonalGram(operator, _estimate_contrasts(operator, low_by_channel, projections))
    energy = compute_inner_product(low, low)
    if operator.projection_count:
        # The projections give the remaining energy, assuming the natural image spectrum.
        excess = (compute_mean_square(projections) - noise_std**2).clamp(min=0)
        unweighted_energy = compute_inner_product(gram.high_variance, operator.weights**-2)
        energy += excess * unweighted_energy / gram.high_variance.mean(1, keepdim=True)
    pixel_count = math.prod(operator.input_shape[1:])
    reference = dc.abs().amax(1, keepdim=True).maximum(noise_std) / pixel_count**0.5
    return _assemble_problem(gram, centered, noise_std, dc, energy / pixel_count, reference)
