"""Message passing on an i.i.d. Gaussian matrix: AMP (Eq. 1) and DMP (Theorem 1), as published.

Equation numbers refer to the supplement of Liao et al. (CVPR 2025). The iterate is
z_t = x_t / sqrt(abar_t), whose noise std is sigma_t = sqrt((1 - abar_t) / abar_t), so the
factors of sqrt(abar_t) cancel. docs/theorem.md has the derivation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dmpcs.models.diffusion import DiffusionModel, apply_garrote_threshold, find_nearest_timestep
from dmpcs.numerics.linalg import compute_inner_product, compute_mean_square, sample_signs
from dmpcs.numerics.transforms import dct
from dmpcs.operators.base import LinearOperator
from dmpcs.solvers.base import Diagnostics, Estimate
from dmpcs.solvers.divergence import estimate_divergence
from dmpcs.solvers.error_estimation import MIN_CALIBRATED_MEASUREMENT_COUNT
from dmpcs.solvers.problem import InverseProblem

AmpDenoiser = Callable[[Tensor, Tensor, float], Tensor]
"""eta: maps (batch, height, width) h_t, its noise std and the run's remaining fraction to z."""

_PERTURBATION = 0.05  # In standard deviations of the input noise.
_MIN_NOISE_STD = 1e-6
_MAX_SAMPLING_RATE = 0.55
_INITIAL_TIMESTEP_RATIO = 0.2  # A reverse step goes from t to this fraction of t; 0 at the end.


def is_state_evolution_reliable(operator: LinearOperator) -> bool:
    """Return whether AMP beats LMMSE on each channel of the i.i.d. Gaussian `operator`.

    It needs many measurements. It also never inverts the matrix, which matters at high rates.
    """
    rate = operator.measurement_count / math.prod(operator.input_shape)
    count = operator.measurement_count / operator.input_shape[0]
    return count >= MIN_CALIBRATED_MEASUREMENT_COUNT and rate <= _MAX_SAMPLING_RATE


def build_thresholding_denoiser(sampling_rate: float) -> AmpDenoiser:
    """Return AMP's eta for `sampling_rate`: thresholding of the local DCT."""
    return lambda h, noise_std, _: apply_garrote_threshold(h, noise_std, sampling_rate)


def build_diffusion_denoiser(model: DiffusionModel, sampling_rate: float) -> AmpDenoiser:
    """Return DMP's eta: D_t, then p_theta (Eq. 6). Both are DDIM steps of `model`."""

    def apply_ddim_step(z: Tensor, sigma: Tensor, target_sigma: Tensor) -> Tensor:
        return model.denoise(z, sigma).lerp(z, target_sigma / sigma)

    def denoise(h: Tensor, noise_std: Tensor, remaining_fraction: float) -> Tensor:
        # By Eq. 2, h_t has 1 / delta times the variance of z_t, which determines t.
        timestep = find_nearest_timestep(model.sigmas, noise_std * math.sqrt(sampling_rate))
        sigma_t = model.sigmas[timestep].minimum(noise_std)
        next_timestep = (timestep * _INITIAL_TIMESTEP_RATIO * remaining_fraction).long()
        r = apply_ddim_step(h, noise_std, sigma_t)
        return apply_ddim_step(r, sigma_t, model.sigmas[next_timestep])

    return denoise


def _compute_onsager_term(residual: Tensor, divergence: Tensor) -> Tensor:
    """Return u div(eta) / M."""
    return residual * divergence / residual.shape[1]


class AmpState(NamedTuple):
    z: Tensor
    u: Tensor
    best_z: Tensor
    """The iterate with the smallest u so far. With few measurements AMP can diverge."""
    best_u: Tensor
    probe: Tensor
    diagnostics: Diagnostics


@dataclass(frozen=True)
class AmpSolver:
    """Iterates Eq. 1 from z = 0, with a Monte Carlo estimate of the divergence:

    u = y - Phi z + u div(eta) / M     the residual, with the Onsager term
    h = z + Phi^T u                    = x + white noise of variance |u|^2 / M
    z = eta(h)
    """

    denoiser: AmpDenoiser
    iteration_count: int

    def initialize_state(
        self, problem: InverseProblem[Any], generator: torch.Generator | None
    ) -> AmpState:
        y, shape = problem.measurements, problem.operator.input_shape
        zeros, probe = y.new_zeros(len(y), *shape), sample_signs(shape, y, generator)
        return AmpState(zeros, y, zeros, y, probe, Diagnostics(compute_inner_product(y, y)))

    def update_state(
        self, problem: InverseProblem[Any], state: AmpState, iteration: int
    ) -> AmpState:
        h = (state.z + problem.operator.adjoint(state.u))[:, 0]
        noise_std = compute_mean_square(state.u).sqrt().clamp(min=_MIN_NOISE_STD)[..., None]
        perturbation = _PERTURBATION * noise_std * state.probe.roll((iteration, iteration), (1, 2))
        remaining_fraction = 1 - (iteration + 1) / self.iteration_count
        inputs = torch.cat([h, h + perturbation]), noise_std.repeat(2, 1, 1)
        z, perturbed = self.denoiser(*inputs, remaining_fraction).chunk(2)
        divergence = estimate_divergence(perturbed - z, perturbation) * z[0].numel()
        z = z[:, None]
        residual = problem.measurements - problem.operator(z)
        u = residual + _compute_onsager_term(state.u, divergence)

        is_best = compute_mean_square(u) <= compute_mean_square(state.best_u)
        energy = compute_inner_product(residual, residual).where(
            is_best, state.diagnostics.residual_energy
        )
        best_z, best_u = (
            z.where(is_best[..., None, None], state.best_z),
            u.where(is_best, state.best_u),
        )
        diagnostics = Diagnostics(energy, dct(h)[:, None], noise_std[:, 0] ** 2)
        return AmpState(z, u, best_z, best_u, state.probe, diagnostics)

    def compute_estimate(self, problem: InverseProblem[Any], state: AmpState) -> Estimate:
        """Predict the error by inverting the state evolution (Eq. 2)."""
        if problem.operator.measurement_count < MIN_CALIBRATED_MEASUREMENT_COUNT:
            return Estimate(state.best_z)
        power = compute_mean_square(state.best_u)
        error_power = (power - problem.noise_variance).maximum(0.1 * power)
        return Estimate(state.best_z, error_power * state.best_u.shape[1])
