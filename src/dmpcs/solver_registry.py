"""Selecting the solver for a method and an operator capability, and loading its models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from dmpcs.config import PRESETS, ReconstructionConfig
from dmpcs.errors import DmpcsError
from dmpcs.io.diffusers_loader import load_pretrained
from dmpcs.io.model_selection import ModelSelector
from dmpcs.models.diffusers_adapter import denoise_within_range
from dmpcs.models.diffusion import DiffusionModel, compute_ddpm_sigmas
from dmpcs.models.registry import ModelRole, get_denoiser
from dmpcs.operators.base import Capability
from dmpcs.operators.channels import Component, ImageOperator
from dmpcs.operators.gram import GramFactorization
from dmpcs.solvers import amp, normalization
from dmpcs.solvers.base import Solver
from dmpcs.solvers.dmp import DmpSolver
from dmpcs.solvers.general_unfolded import COVARIANCE_EXPONENT
from dmpcs.solvers.ghost_imaging import DgiSolver
from dmpcs.solvers.inpainting import InpaintingSolver
from dmpcs.solvers.lmmse import LmmseSolver
from dmpcs.solvers.multiscale import denoise_white_noise
from dmpcs.solvers.noise_estimation import (
    estimate_general_noise_std,
    estimate_row_orthogonal_noise_std,
)
from dmpcs.solvers.problem import MIN_ITERATED_MEASUREMENT_COUNT, InverseProblem
from dmpcs.solvers.safeguard import LineSolver, SafeguardedSolver
from dmpcs.solvers.single_pass import SinglePassSolver, needs_iteration
from dmpcs.solvers.tv import TvSolver
from dmpcs.solvers.unfolded import UnfoldedSolver

_BASELINE_SOLVERS: dict[str, Solver[Any]] = {
    "linear": LmmseSolver(),
    "tv": TvSolver(),
    "inverse": LmmseSolver(),
    "dgi": DgiSolver(),
}
_FINE_TUNING_ITERATION = 10


class SolverPlan:
    """What a method does with the components of `operator`. A subclass serves one capability."""

    capability: ClassVar[Capability]
    methods: ClassVar[tuple[str, ...]]

    def __init__(
        self, operator: ImageOperator, config: ReconstructionConfig, selector: ModelSelector
    ) -> None:
        self.operator, self.config, self.selector = operator, config, selector
        self.preset = PRESETS[config.preset]
        self.iteration_count = config.steps or self.preset.iteration_counts[self.capability.value]
        self.is_baseline = config.method in _BASELINE_SOLVERS
        self.models = selector.select_models([] if self.is_baseline else self.get_model_roles())

    @property
    def is_guided(self) -> bool:
        """Whether the first component's estimate guides the others."""
        return False

    @property
    def supports_batching(self) -> bool:
        """Whether several images can be solved at once."""
        return True

    def get_model_roles(self) -> list[ModelRole]:
        """Return the roles of `models`, the first channel's model first."""
        raise NotImplementedError

    def estimate_noise_std(self, components: Sequence[Component[Any]], seed: int) -> Tensor | None:
        """Return the (batch, 1 or component) noise std, or None if the method needs none."""
        return None

    def build_problem(self, component: Component[Any], noise_std: Tensor) -> InverseProblem[Any]:
        """Return the normalized problem of `component`, for the (batch, 1) `noise_std`."""
        raise NotImplementedError

    def build_solver(self, problem: InverseProblem[Any], component_index: int) -> Solver[Any]:
        """Return the solver for the `problem` of the component at `component_index`."""
        if self.is_baseline:
            return _BASELINE_SOLVERS[self.config.method]
        solver = self._build_iterative_solver(problem, component_index)
        return LineSolver(solver) if 1 in problem.operator.input_shape[1:] else solver

    def _build_iterative_solver(self, problem: InverseProblem[Any], index: int) -> Solver[Any]:
        raise NotImplementedError


class _RowOrthogonalPlan(SolverPlan):
    capability, methods = Capability.ROW_ORTHOGONAL, ("dmp", "dun", "tv", "linear")

    @property
    def is_guided(self) -> bool:
        return not self.is_baseline

    @property
    def supports_batching(self) -> bool:
        return not self.preset.fine_tunes

    def get_model_roles(self) -> list[ModelRole]:
        if self.config.method == "dun" and self.config.steps:
            raise DmpcsError("steps is set, but the unfolded network has a fixed number of steps")
        roles: list[ModelRole] = ["unfolded" if self.config.method == "dun" else "gray", "color"]
        return roles[: self.operator.input_shape[0]]

    def estimate_noise_std(self, components: Sequence[Component[Any]], seed: int) -> Tensor:
        """Estimate from the first component; all components have the same noise."""
        measurements, roles = components[0].measurements, self.get_model_roles()
        problem = self.build_problem(components[0], measurements.new_zeros(len(measurements), 1))
        models = self.models or [self.selector.load_bundled(role) for role in roles]
        denoisers = (get_denoiser(loaded.model) for loaded in models)
        return estimate_row_orthogonal_noise_std(problem, seed, *denoisers)

    def build_problem(self, component: Component[Any], noise_std: Tensor) -> InverseProblem[Any]:
        return normalization.build_row_orthogonal_problem(*component, noise_std)

    def _build_iterative_solver(self, problem: InverseProblem[Any], index: int) -> Solver[Any]:
        model: Any = self.models[0].model
        chroma_denoiser: Any = self.models[1].model if len(self.models) > 1 else None
        get_calibration = partial(self.selector.get_calibration, self.models[min(index, 1)])
        is_unfolded = self.config.method == "dun"
        iteration_count = model.step_count + 1 if is_unfolded else self.iteration_count
        if not needs_iteration(problem):
            return SinglePassSolver(get_denoiser(model))
        if index:  # Fine-tuning gains too little on chroma channels.
            return DmpSolver(chroma_denoiser, iteration_count, get_calibration("dmp"))
        if is_unfolded:
            return UnfoldedSolver(model, get_calibration("dun"), chroma_denoiser)
        solver = DmpSolver(
            get_denoiser(model), iteration_count, get_calibration("dmp"), chroma_denoiser
        )
        if self.preset.fine_tunes and iteration_count > _FINE_TUNING_ITERATION + 1:
            calibration = get_calibration("dmp_fine_tuned")
            return replace(
                solver, calibration=calibration, fine_tuning_iteration=_FINE_TUNING_ITERATION
            )
        return solver


class _GaussianPlan(SolverPlan):
    """Theorem 1's setting. The state evolution needs no noise level."""

    capability, methods = Capability.IID_GAUSSIAN, ("dmp", "amp", "linear")

    def __init__(
        self, operator: ImageOperator, config: ReconstructionConfig, selector: ModelSelector
    ) -> None:
        super().__init__(operator, config, selector)
        self._diffusion_model = None
        if config.prior:
            model = load_pretrained(config.prior, selector.device)
            denoise = partial(denoise_within_range, model.denoise)
            self._diffusion_model = DiffusionModel(denoise, model.sigmas)
        elif self.models:
            denoise = partial(denoise_white_noise, get_denoiser(self.models[0].model))
            self._diffusion_model = DiffusionModel(denoise, compute_ddpm_sigmas(selector.device))

    def get_model_roles(self) -> list[ModelRole]:
        return ["gray"] if self.config.method == "dmp" and not self.config.prior else []

    def build_problem(self, component: Component[Any], noise_std: Tensor) -> InverseProblem[Any]:
        gram = GramFactorization(component.operator, 1.0, self.selector.device)
        return normalization.build_gaussian_problem(gram, component.measurements, noise_std)

    def _build_iterative_solver(self, problem: InverseProblem[Any], index: int) -> Solver[Any]:
        operator, model = problem.operator, self._diffusion_model
        if operator.measurement_count < MIN_ITERATED_MEASUREMENT_COUNT:
            return LmmseSolver()
        rate = operator.measurement_count / math.prod(operator.input_shape)
        denoiser = (
            amp.build_diffusion_denoiser(model, rate)
            if model
            else amp.build_thresholding_denoiser(rate)
        )
        return amp.AmpSolver(denoiser, self.iteration_count)


class _GeneralPlan(SolverPlan):
    capability, methods = Capability.GENERAL, ("dun", "tv", "linear")

    def get_model_roles(self) -> list[ModelRole]:
        return ["general"]

    def _needs_shrinkage(self, gram: GramFactorization) -> bool:
        """Whether the operator is a pixel mask, which only a user's weights can be trained on."""
        return gram.samples_pixels and "general" not in self.selector.overrides

    def estimate_noise_std(self, components: Sequence[Component[Any]], seed: int) -> Tensor:
        network: Any = (self.models or [self.selector.load_bundled("general")])[0].model
        gram = self.operator.get_factorization(components[0], COVARIANCE_EXPONENT)
        levels = [estimate_general_noise_std(gram, y, network, seed) for _, y in components]
        return torch.cat(levels, 1)

    def build_problem(self, component: Component[Any], noise_std: Tensor) -> InverseProblem[Any]:
        exponent = 1.0 if self.is_baseline else COVARIANCE_EXPONENT
        gram = self.operator.get_factorization(component, exponent)
        if self._needs_shrinkage(gram):  # The steeper spectrum interpolates better.
            gram = self.operator.get_factorization(component, 1.0)
        return normalization.build_problem(gram, gram.rotate(component.measurements)[0], noise_std)

    def _build_iterative_solver(self, problem: InverseProblem[Any], index: int) -> Solver[Any]:
        network: Any = self.models[0].model
        solver_type = InpaintingSolver if self._needs_shrinkage(problem.gram) else SafeguardedSolver
        return solver_type(network, self.iteration_count, self.preset.flip_count)


class _DirectPlan(SolverPlan):
    """Methods with no image prior. LMMSE under a white covariance is the pseudoinverse."""

    capability, methods = Capability.GENERAL, ("inverse", "dgi")

    def build_problem(self, component: Component[Any], noise_std: Tensor) -> InverseProblem[Any]:
        if self.config.method == "inverse":
            gram = self.operator.get_factorization(component, 0.0)
        else:  # Correlation needs the patterns as displayed, so no change of basis.
            gram = GramFactorization(component.operator, 0.0, self.selector.device)
        return normalization.build_uncentered_problem(gram, gram.rotate(component.measurements)[0])


_PLAN_TYPES = _RowOrthogonalPlan, _GaussianPlan, _GeneralPlan, _DirectPlan


def select_default_method(
    operator: ImageOperator, config: ReconstructionConfig, selector: ModelSelector
) -> str:
    """Return the method that `auto` stands for, which uses any weights and steps in `config`."""
    capability, is_customized = operator.capability, config.steps or "gray" in selector.overrides
    has_network = any(
        "gray" not in m.roles and m.role != "color" for m in selector.overrides.values()
    )
    if capability is Capability.GENERAL or has_network:
        return "dun"
    if capability is Capability.IID_GAUSSIAN and not (is_customized or config.prior):
        return "dmp" if amp.is_state_evolution_reliable(operator) else "dun"
    is_unfolded = (
        capability is Capability.ROW_ORTHOGONAL and PRESETS[config.preset].prefers_unfolded
    )
    return "dun" if is_unfolded and not is_customized else "dmp"


def build_solver_plan(
    operator: ImageOperator, config: ReconstructionConfig, selector: ModelSelector
) -> SolverPlan:
    """Validate `config` for `operator`, resolve the method `auto`, and load the models."""
    capability = operator.capability
    if config.prior and capability is not Capability.IID_GAUSSIAN:
        raise DmpcsError(
            "prior is set, but a pretrained prior needs white noise, which only the gaussian"
            " operator with no --block gives"
        )
    if config.method == "auto":
        config = replace(config, method=select_default_method(operator, config, selector))
    plan_types = [t for t in _PLAN_TYPES if t.capability in (capability, Capability.GENERAL)]
    for plan_type in plan_types:
        if config.method in plan_type.methods:
            return plan_type(operator, config, selector)
    methods = sorted({method for plan_type in plan_types for method in plan_type.methods})
    raise DmpcsError(
        f"method is {config.method}, expected one of {', '.join(methods)} for this operator:"
        " amp needs the gaussian operator with no --block, and dmp needs that or spectral"
    )
