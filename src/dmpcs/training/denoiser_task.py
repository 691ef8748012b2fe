"""The task of training a denoiser, which is the prior of message passing."""

from functools import partial

import torch
from msgspec.structs import replace
from torch import nn

from dmpcs.errors import DmpcsError
from dmpcs.io.weights import LoadedModel
from dmpcs.models.registry import ROLE_DESCRIPTIONS, ModelRole, get_denoiser
from dmpcs.models.unet import COLOR_CONFIG, GRAY_CONFIG
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.training.config import BatchConfig
from dmpcs.training.losses import compute_denoising_loss
from dmpcs.training.tasks import LossFunction, Objective, TrainingTask
from dmpcs.training.validation import compute_spectral_psnr

# (batch size, crop size), in alternation. Large crops have more pixels far from a border.
_SMALL_CROP_BATCH, _LARGE_CROP_BATCH = (32, 64), (16, 96)


def build_denoising_objective(denoiser: WienerResidualDenoiser, batch: BatchConfig) -> Objective:
    """Return the denoising loss of `denoiser`. The default `batch` alternates two shapes."""
    shapes = [batch.fill_defaults(*_LARGE_CROP_BATCH)]
    if batch == BatchConfig():
        shapes.insert(0, _SMALL_CROP_BATCH)

    def build_loss_function(step_index: int, device: torch.device) -> LossFunction:
        shape = shapes[step_index % len(shapes)]
        return lambda sampler: compute_denoising_loss(denoiser, sampler.sample_batch(*shape))

    return Objective(denoiser, build_loss_function, len(shapes))


def _add_residual_blocks(
    denoiser: WienerResidualDenoiser, depths: tuple[int, ...]
) -> WienerResidualDenoiser:
    """Return a copy of `denoiser` with `depths`, whose new blocks are the identity."""
    initial_depths = denoiser.config.depths
    if any(depth < initial for depth, initial in zip(depths, initial_depths, strict=True)):
        raise DmpcsError(f"--depths is {depths}, expected at least {initial_depths} as in --init")
    deeper = WienerResidualDenoiser(replace(denoiser.config, depths=depths))
    for name, parameter in deeper.named_parameters():
        if name.endswith("mix"):
            nn.init.zeros_(parameter)
    deeper.load_state_dict(denoiser.state_dict(), strict=False)
    return deeper


def build_denoiser_task(
    initial_weights: LoadedModel | None,
    is_color: bool,
    batch: BatchConfig,
    depths: tuple[int, ...] | None = None,
    widths: tuple[int, ...] | None = None,
) -> TrainingTask:
    """Return the task of `dmpcs train prior`.

    Args:
        initial_weights: The denoiser to fine-tune, or None for random initialization.
        is_color: Whether the denoiser is for chroma channels.
        batch: The shape of a step's batch.
        depths: The number of residual blocks at each U-Net level.
        widths: The number of channels at each level, for random initialization only.
    """
    config = COLOR_CONFIG if is_color else GRAY_CONFIG
    if initial_weights:
        role, config = initial_weights.role, initial_weights.model.config
        expected_role: ModelRole = "color" if is_color else "gray"
        if expected_role not in initial_weights.roles:
            remedies = {"gray": "omit --color", "color": "add --color"}
            raise DmpcsError(
                f"--init {initial_weights.path} is the {ROLE_DESCRIPTIONS[role]}, expected the"
                f" {ROLE_DESCRIPTIONS[expected_role]}: {remedies.get(role, 'use train unfolded')}"
            )
    for name, values in (("--depths", depths), ("--widths", widths)):
        if values and len(values) != (level_count := len(config.widths)):
            raise DmpcsError(f"{name} is {values}, expected {level_count} numbers, one per level")
    if widths and not min(widths):
        raise DmpcsError(f"--widths is {widths}, expected numbers above 0")
    if widths and initial_weights:
        raise DmpcsError(f"--widths is {widths}, but cannot change the {config.widths} of --init")
    config = replace(config, depths=depths or config.depths, widths=widths or config.widths)
    if initial_weights:
        denoiser = _add_residual_blocks(get_denoiser(initial_weights.model), config.depths)
    else:
        denoiser = WienerResidualDenoiser(config)
    validators = {"validation": partial(compute_spectral_psnr, denoiser)}
    objective = build_denoising_objective(denoiser, batch)
    return TrainingTask(denoiser, [objective], validators, batch.recipe)
