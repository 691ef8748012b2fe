"""The tasks of training an unfolded network end to end, around a pretrained denoiser."""

import math
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from dmpcs.config import PRESETS
from dmpcs.errors import DmpcsError
from dmpcs.io.weights import LoadedModel
from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.models.registry import get_denoiser
from dmpcs.models.unfolded import UnfoldedNetwork
from dmpcs.operators.dense import GaussianSpec
from dmpcs.operators.dense_gram import DenseGramFactorization
from dmpcs.operators.gram import DiagonalGramFactorization, GramFactorization
from dmpcs.operators.specs import SensingMatrixSpec
from dmpcs.solvers.general_unfolded import COVARIANCE_EXPONENT
from dmpcs.training.config import BatchConfig
from dmpcs.training.denoiser_task import build_denoising_objective
from dmpcs.training.losses import BURN_IN_COUNTS, compute_general_loss, compute_unfolded_loss
from dmpcs.training.operator_sampling import (
    LearnedMatrix,
    sample_item,
    sample_operator_spec,
    sample_spectral_operator,
)
from dmpcs.training.tasks import LossFunction, Objective, TrainingTask
from dmpcs.training.validation import compute_general_psnr, compute_spectral_psnr

_DEFAULT_BATCH = (4, 128)  # (batch size, crop size)
# The learning rate of newly initialized parameters, over that of pretrained ones.
_NEW_PARAMETER_MULTIPLIER = 16.0
_JOINT_NEW_PARAMETER_MULTIPLIER = 5.0  # Joint training has a higher base learning rate.
_GENERAL_SCALE_FACTORS = (1.0, 1.3, 1.9, 2.7)  # Single-pixel cameras have a low resolution.
_VALIDATION_SPEC = GaussianSpec(height=128, width=128, row_count=102, channels=1, block=32, seed=0)


def factorize_spec(spec: SensingMatrixSpec, device: torch.device) -> GramFactorization:
    """Return the general network's factorization of one channel of `spec`, on `device`."""
    return spec.build_channel_operator().to(device).factorize(COVARIANCE_EXPONENT, device)


def _attach_denoiser(
    network: UnfoldedNetwork | GeneralUnfoldedNetwork, initial_weights: LoadedModel
) -> list[nn.Parameter]:
    """Put the denoiser of `initial_weights` in a new `network`, and return its other parameters."""
    if initial_weights.role == "color":
        raise DmpcsError(f"--init {initial_weights.path} is the color prior, expected a gray model")
    network.denoiser = get_denoiser(initial_weights.model)
    pretrained = set(network.denoiser.parameters())
    return [parameter for parameter in network.parameters() if parameter not in pretrained]


def build_unfolded_task(
    initial_weights: LoadedModel,
    batch: BatchConfig,
    step_count: int | None = None,
    is_denoiser_frozen: bool = False,
) -> TrainingTask:
    """Return the task of training DMP-DUN under `spectral` operators of random rates.

    Args:
        initial_weights: An unfolded network to fine-tune, or a model whose denoiser is reused.
        batch: The shape of a step's batch.
        step_count: The number of denoiser evaluations. None keeps that of `initial_weights`.
        is_denoiser_frozen: Whether to train only the other layers.
    """
    model, new_parameters = initial_weights.model, []
    if isinstance(model, UnfoldedNetwork) and step_count in (None, model.step_count):
        network = model
    else:
        default_step_count = PRESETS["fast"].iteration_counts["row_orthogonal"] - 1
        network = UnfoldedNetwork(model.config, step_count or default_step_count)
        new_parameters = _attach_denoiser(network, initial_weights)
    network.denoiser.requires_grad_(not is_denoiser_frozen)
    batch_size, crop_size = batch.fill_defaults(*_DEFAULT_BATCH)

    def build_loss_function(step_index: int, device: torch.device) -> LossFunction:
        operator = sample_spectral_operator(crop_size, device)
        return lambda sampler: compute_unfolded_loss(
            network, sampler.sample_batch(batch_size, crop_size)[0], operator
        )

    return TrainingTask(
        network,
        [Objective(network, build_loss_function)],
        {"validation": partial(compute_spectral_psnr, network)},
        {"unfolded_steps": network.step_count, "frozen_prior": is_denoiser_frozen, **batch.recipe},
        dict.fromkeys(new_parameters, _NEW_PARAMETER_MULTIPLIER),
    )


def build_general_task(
    initial_weights: LoadedModel,
    batch: BatchConfig,
    spec: SensingMatrixSpec | None = None,
    learns_matrix: bool = False,
    is_denoiser_frozen: bool = False,
) -> TrainingTask:
    """Return the task of training the general network.

    Args:
        initial_weights: A general network to fine-tune, or a model whose denoiser is reused.
        batch: The shape of a step's batch.
        spec: The operator, which sets the crop size. None samples a new one in each step.
        learns_matrix: Whether to train a matrix of the shape of `spec`, in its place.
        is_denoiser_frozen: Whether to train only the other layers.
    """
    model, new_parameters = initial_weights.model, []
    if isinstance(model, GeneralUnfoldedNetwork):
        network = model
    else:
        network = GeneralUnfoldedNetwork(model.config)
        new_parameters = _attach_denoiser(network, initial_weights)
    network.denoiser.requires_grad_(not is_denoiser_frozen)
    batch_size, crop_size = batch.fill_defaults(*_DEFAULT_BATCH)
    matrix, description = None, "any"
    if spec:
        crop_size = max(spec.height, spec.width)
        matrix = LearnedMatrix(spec.row_count, spec.pattern_shape) if learns_matrix else None
        new_parameters += matrix.parameters() if matrix else ()
        description = (
            f"{'learned' if matrix else spec.kind}, {spec.row_count} patterns of"
            f" {math.prod(spec.pattern_shape)} pixels"
        )
    elif crop_size & (crop_size - 1):
        raise DmpcsError(f"--crop-size is {crop_size}, expected a power of two for Hadamard rows")
    get_fixed_factorization = cache(partial(factorize_spec, spec or _VALIDATION_SPEC))

    def get_factorization(device: torch.device) -> GramFactorization:
        if spec and matrix:
            shape = spec.height, spec.width
            return DenseGramFactorization(matrix(), shape, None, COVARIANCE_EXPONENT)
        return get_fixed_factorization(device)

    def build_loss_function(step_index: int, device: torch.device) -> LossFunction:
        if spec:
            gram = get_factorization(device)
        else:
            gram = factorize_spec(sample_operator_spec(crop_size), device)
        burn_in_count = sample_item(BURN_IN_COUNTS)
        batch_arguments = batch_size, crop_size, _GENERAL_SCALE_FACTORS
        return lambda sampler: compute_general_loss(
            network, sampler.sample_batch(*batch_arguments)[0], gram, burn_in_count
        )

    def supports_capture(device: torch.device) -> bool:
        # An eigendecomposition and an iterative solve both synchronize with the host.
        return not matrix and isinstance(get_factorization(device), DiagonalGramFactorization)

    def validate(image: np.ndarray, device: torch.device) -> float:
        return compute_general_psnr(network, get_factorization(device), image)

    return TrainingTask(
        network,
        [Objective(nn.ModuleList([network, matrix]) if matrix else network, build_loss_function)],
        {"validation": validate},
        {"frozen_prior": is_denoiser_frozen, "operator": description, **batch.recipe},
        dict.fromkeys(new_parameters, _NEW_PARAMETER_MULTIPLIER),
        matrix,
        supports_capture,
    )


def build_joint_task(
    initial_weights: LoadedModel, batch: BatchConfig, denoising_batch_size: int | None = None
) -> TrainingTask:
    """Return the task of training one denoiser both as the gray prior and in the general network.

    Args:
        initial_weights: A general network to fine-tune, or a model whose denoiser is reused.
        batch: The shape of a step's batch under random operators.
        denoising_batch_size: The number of crops to denoise in a step. The default is three
            times the size of `batch`.
    """
    task = build_general_task(initial_weights, batch)
    denoiser = get_denoiser(task.model)
    batch_size, crop_size = batch.fill_defaults(*_DEFAULT_BATCH)
    denoising_batch = BatchConfig(denoising_batch_size or 3 * batch_size, crop_size)
    return TrainingTask(
        task.model,
        [*task.objectives, build_denoising_objective(denoiser, denoising_batch)],
        {**task.validators, "prior_validation": partial(compute_spectral_psnr, denoiser)},
        {**task.recipe, "denoising_batch": denoising_batch.size},
        dict.fromkeys(task.learning_rate_multipliers, _JOINT_NEW_PARAMETER_MULTIPLIER),
    )
