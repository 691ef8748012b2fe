"""What the trainer needs to know about a model: its objectives and its validation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dmpcs.models.registry import Model
from dmpcs.training.crops import CropSampler
from dmpcs.training.operator_sampling import LearnedMatrix
from dmpcs.training.validation import ValidationFunction

LossFunction = Callable[[CropSampler], Tensor]
"""Samples a batch and returns its scalar loss."""


class Objective(NamedTuple):
    """One loss that every training step minimizes."""

    module: nn.Module
    """Contains exactly the parameters that the loss depends on."""
    build_loss_function: Callable[[int, torch.device], LossFunction]
    """Makes the host-side choices for a step index, such as the operator and the batch shape."""
    batch_config_count: int | None = None
    """The period with which those choices repeat, or None if they are random."""


@dataclass(frozen=True)
class TrainingTask:
    """A model, and how to train and validate it."""

    model: Model
    objectives: Sequence[Objective]
    validators: Mapping[str, ValidationFunction]
    """By name. The stored recipe has the final result of each as `<name>_psnr`."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """The task's entries in the stored recipe."""
    learning_rate_multipliers: Mapping[nn.Parameter, float] = field(default_factory=dict)
    """For newly initialized parameters beside pretrained ones. The default is 1."""
    learned_matrix: LearnedMatrix | None = None
    supports_capture: Callable[[torch.device], bool] = lambda device: True
    """Whether a CUDA graph can replay the loss functions on a device."""

    @property
    def trainable_module(self) -> nn.Module:
        """The module with every parameter that training changes."""
        return self.objectives[0].module

    @property
    def is_joint(self) -> bool:
        """Whether the model's denoiser is also trained as a standalone prior."""
        return len(self.objectives) > 1
