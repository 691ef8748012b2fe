"""A complete training run: resume, train, validate periodically, and write the weights."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dmpcs.io.atomic_write import write_outputs
from dmpcs.io.weights import LoadedModel, encode_weights
from dmpcs.runtime import distributed
from dmpcs.runtime.devices import configure_allocator, has_bfloat16
from dmpcs.training.checkpoint import get_checkpoint_path, restore_checkpoint, save_checkpoint
from dmpcs.training.config import TrainingConfig
from dmpcs.training.crops import CropSampler
from dmpcs.training.datasets import DatasetSplit
from dmpcs.training.tasks import TrainingTask
from dmpcs.training.trainer import Trainer
from dmpcs.training.validation import compute_mean_psnr

_MAX_VALIDATION_COUNT = 10
_MIN_VALIDATION_INTERVAL_SECONDS = 10.0
_CHECKPOINT_INTERVAL_SECONDS = (5.0, 60.0)  # A tenth of the elapsed time, within this range.


class TrainingProgress(NamedTuple):
    """The state of a run between two steps."""

    step_count: int
    fraction: float
    """Of the step or time limit."""
    psnr_by_validator: Mapping[str, float]
    """In dB. It is empty unless the model has just been validated."""


@dataclass(frozen=True)
class TrainingRun:
    """What to train, from which weights, for how long, and where to write the result."""

    build_task: Callable[[], TrainingTask]
    config: TrainingConfig
    initial_weights: LoadedModel | None
    output_path: Path
    is_compiled: bool = False
    """Whether to use torch.compile and CUDA graphs."""

    def initialize_task(self) -> TrainingTask:
        """Return the task, with any new parameters initialized from the seed."""
        torch.manual_seed(self.config.seed)
        return self.build_task()

    def get_output_paths(self, task: TrainingTask) -> list[Path]:
        """Return the path of the weights, and then that of the learned matrix if `task` has one."""
        matrix_paths = [self.output_path.with_suffix(".matrix.npy")] if task.learned_matrix else []
        return [self.output_path, *matrix_paths]


def _encode_outputs(task: TrainingTask, recipe: dict[str, Any]) -> Iterator[bytes]:
    yield encode_weights(task.model, recipe, is_joint=task.is_joint)
    if task.learned_matrix:
        np.save(buffer := BytesIO(), task.learned_matrix().flatten(1).numpy(force=True))
        yield buffer.getvalue()


def run_training(
    run: TrainingRun, task: TrainingTask, dataset: DatasetSplit, device: torch.device, force: bool
) -> Iterator[TrainingProgress]:
    """Train `task` on `dataset`, yielding before each step and after writing the outputs.

    A checkpoint beside `run.output_path` is resumed. `force` allows overwriting the outputs.
    Under torchrun, only rank 0 validates and writes.
    """
    configure_allocator()
    images = dataset.training + dataset.generate_synthetic_images(run.config.seed)
    trainer = Trainer(task, CropSampler(images, device), run.config, run.is_compiled)
    recipe = {
        **asdict(run.config),
        **task.recipe,
        "pictures": len(dataset.training),
        "pictures_sha256": dataset.compute_checksum(),
        "started_from": run.initial_weights.checksum if run.initial_weights else None,
    }
    checkpoint_path = get_checkpoint_path(run.output_path)
    if checkpoint_path.exists():
        restore_checkpoint(checkpoint_path, trainer, recipe)

    def validate_model() -> dict[str, float]:
        return {
            name: compute_mean_psnr(validate, dataset.validation, device)
            for name, validate in task.validators.items()
        }

    is_main_process = distributed.get_rank() == 0
    next_validation_progress, next_validation_seconds = 0.0, -math.inf
    checkpoint_time = time.monotonic()
    while trainer.progress < 1:
        psnr_by_validator = {}
        if (
            is_main_process
            and trainer.progress >= next_validation_progress
            and trainer.elapsed_seconds >= next_validation_seconds
        ):
            psnr_by_validator = validate_model()
            next_validation_progress = trainer.progress + 1 / _MAX_VALIDATION_COUNT
            next_validation_seconds = trainer.elapsed_seconds + _MIN_VALIDATION_INTERVAL_SECONDS
        yield TrainingProgress(trainer.step_count, trainer.progress, psnr_by_validator)
        trainer.step()
        interval = np.clip(trainer.elapsed_seconds / 10, *_CHECKPOINT_INTERVAL_SECONDS)
        is_checkpoint_due = trainer.step_count == 1 or time.monotonic() - checkpoint_time > interval
        if is_main_process and is_checkpoint_due:
            trainer.check_divergence()
            save_checkpoint(checkpoint_path, trainer, recipe)
            checkpoint_time = time.monotonic()
    if not is_main_process:
        return

    trainer.check_divergence()
    psnr_by_validator = validate_model()
    recipe |= {
        "ranks": distributed.get_world_size(),
        "steps_taken": trainer.step_count,
        "device": device.type,
        "precision": "bfloat16" if has_bfloat16(device) else "float32",
        **{f"{name}_psnr": round(psnr, 3) for name, psnr in psnr_by_validator.items()},
    }
    outputs = zip(run.get_output_paths(task), _encode_outputs(task, recipe), strict=True)
    write_outputs(dict(outputs), force)
    checkpoint_path.unlink(missing_ok=True)
    yield TrainingProgress(trainer.step_count, 1.0, psnr_by_validator)
