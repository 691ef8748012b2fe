"""The losses: denoising error for a denoiser, and reconstruction error for an unfolded network.

Each returns a scalar, samples its noise from torch's default generator, and synchronizes with the
host only if the operator's solve does. `crops` are DCT coefficients from a `CropSampler`.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.models.unfolded import UnfoldedNetwork
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.numerics.linalg import compute_mean_square
from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.row_orthogonal import RowOrthogonalOperator
from dmpcs.solvers.base import Solver
from dmpcs.solvers.general_unfolded import MAX_TRAINED_ITERATION_COUNT, GeneralUnfoldedSolver
from dmpcs.solvers.normalization import build_problem, build_row_orthogonal_problem
from dmpcs.solvers.problem import InverseProblem
from dmpcs.solvers.unfolded import UnfoldedSolver
from dmpcs.training.noise_sampling import (
    sample_measurement_noise,
    sample_noise_spectrum,
    sample_noise_std,
)

_CHROMA_CROSSOVER_SCALE = 0.65  # Chroma channels get fewer measurements than luma.
_DITHER_STD = 1e-3  # About 8-bit quantization noise, so that no crop is constant.
_BACKPROP_STEP_COUNT = 4

BURN_IN_COUNTS = (0, 0, 0, 1, 2, 3, 4, 5, 7, MAX_TRAINED_ITERATION_COUNT - _BACKPROP_STEP_COUNT)
"""The distribution of `burn_in_count` for `compute_general_loss`."""


def compute_denoising_loss(denoiser: WienerResidualDenoiser, crops: Tensor) -> Tensor:
    """Return the root of the squared error of `denoiser`, relative to the Wiener filter's.

    `crops` is (channel, batch, height, width); a second channel guides the first. Half of the
    error is weighted by frequency as the measurements weight it, which sets the solver's next
    noise level. The root keeps any one crop from dominating.
    """
    clean, *guides = crops.unbind()
    (batch_size, height, width), device = clean.shape, clean.device
    crossover_scale = _CHROMA_CROSSOVER_SCALE if guides else 1
    noise_spectrum = sample_noise_spectrum(batch_size, crossover_scale, device)
    frequency = compute_radial_frequency(height, width, device)
    signal, variance = compute_natural_image_spectrum(frequency), noise_spectrum(frequency)
    estimate = denoiser(clean + variance.sqrt() * torch.randn_like(clean), noise_spectrum, *guides)
    wiener_error = signal * variance / (signal + variance)
    weights = torch.stack([torch.ones_like(variance), (variance > 0) / (variance + 0.05 * signal)])
    error = (weights * (estimate - clean).square()).mean((2, 3))
    relative_error = error / (weights * wiener_error).mean((2, 3))
    return (relative_error.mean(0) + 0.02).sqrt().mean()


def _build_ground_truth(crops: Tensor) -> Tensor:
    """Return (batch, height, width) coefficients as dithered, zero-mean, one-channel images."""
    coefficients = crops + _DITHER_STD * torch.randn_like(crops)
    coefficients[:, 0, 0].zero_()
    return idct(coefficients)[:, None]


def _compute_reconstruction_loss(
    solver: Solver[Any],
    problem: InverseProblem[Any],
    ground_truth: Tensor,
    intermediate_weight: float,
    burn_in_count: int = 0,
) -> Tensor:
    """Return the last iteration's log MSE, plus the earlier ones' for stability."""
    # `run_solvers` seeds a generator on the host, which a CUDA graph cannot replay.
    state, losses = solver.initialize_state(problem, None), []
    with torch.no_grad():
        for iteration in range(burn_in_count):
            state = solver.update_state(problem, state, iteration)
    for iteration in range(burn_in_count, solver.iteration_count):
        state = solver.update_state(problem, state, iteration)
        images = problem.denormalize(solver.compute_estimate(problem, state).images)
        mse = compute_mean_square((images - ground_truth).flatten(1))
        losses.append(torch.log(mse + 2e-5 * problem.scale**2).mean())
    return losses[-1] + intermediate_weight * sum(losses[:-1])


def compute_unfolded_loss(
    network: UnfoldedNetwork, crops: Tensor, operator: RowOrthogonalOperator
) -> Tensor:
    """Return the log MSE of `network` on (batch, height, width) `crops` under `operator`."""
    ground_truth = _build_ground_truth(crops)
    y = operator(ground_truth)
    noise_std = sample_noise_std(y, noise_probability=0.15)
    problem = build_row_orthogonal_problem(operator, y + noise_std * torch.randn_like(y), noise_std)
    solver = UnfoldedSolver(network)
    return _compute_reconstruction_loss(solver, problem, ground_truth, intermediate_weight=0.03)


def compute_general_loss(
    network: GeneralUnfoldedNetwork, crops: Tensor, gram: GramFactorization, burn_in_count: int
) -> Tensor:
    """Return the log MSE of `network` on (batch, height, width) `crops` under `gram.operator`.

    Crops are trimmed to the operator's shape. Backpropagation covers four iterations, which
    follow `burn_in_count` iterations without gradients.
    """
    _, height, width = gram.operator.input_shape
    ground_truth = _build_ground_truth(dct(idct(crops)[:, :height, :width]))
    y = gram.operator(ground_truth).double()
    noise_std = sample_noise_std(y.detach(), noise_probability=0.35)
    # A region's contrast differs from its image's, and the noise level is often an estimate.
    gain, noise_mismatch_factor = (
        torch.empty_like(noise_std).uniform_(-0.4, 0.4).exp() for _ in range(2)
    )
    noise = noise_std * sample_measurement_noise(ground_truth, gram).detach()
    problem = build_problem(gram, y + noise, noise_mismatch_factor * noise_std)
    problem = replace(
        problem,
        measurements=(problem.measurements * gain).float(),
        noise_variance=(problem.noise_variance * gain**2).float(),
        scale=problem.scale / gain,
    )
    solver = GeneralUnfoldedSolver(network, burn_in_count + _BACKPROP_STEP_COUNT)
    return _compute_reconstruction_loss(solver, problem, ground_truth, 0.15, burn_in_count)
