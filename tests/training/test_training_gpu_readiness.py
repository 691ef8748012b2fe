"""What training on a GPU relies on, checked on the CPU."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dmpcs.io.weights import LoadedModel, read_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.dense import GaussianSpec
from dmpcs.training.config import BatchConfig, TrainingConfig
from dmpcs.training.losses import (
    compute_denoising_loss,
    compute_general_loss,
    compute_unfolded_loss,
)
from dmpcs.training.network_tasks import build_general_task, factorize_spec
from dmpcs.training.operator_sampling import sample_spectral_operator
from dmpcs.training.trainer import Trainer

CPU = torch.device("cpu")


def fix_loss_function(objective):
    """Return `objective` with one operator for all steps, as a CUDA graph has."""
    loss_function = objective.build_loss_function(0, CPU)
    return objective._replace(build_loss_function=lambda *_: loss_function)


@pytest.mark.parametrize(
    ("role", "seed"),
    [
        ("gray", 0),
        ("color", 0),
        *((role, seed) for role in ("unfolded", "joint") for seed in range(3)),
    ],
)
def test_training_step_does_not_synchronize_with_host(
    build_training_task, build_sampler, host_sync_counter, role, seed
):
    task = build_training_task(role)
    torch.manual_seed(seed)
    task = replace(task, objectives=[*map(fix_loss_function, task.objectives)])
    trainer = Trainer(task, build_sampler(role), TrainingConfig(steps=2))
    trainer.step()
    with host_sync_counter:
        trainer.step()
        assert host_sync_counter.count == 0
        trainer.check_divergence()
        assert host_sync_counter.count == 1


@pytest.mark.parametrize(
    ("kind", "learns_matrix", "expected"),
    [("fourier", False, True), ("mask", False, False), ("gaussian", True, False)],
)
def test_iterative_solve_or_learned_matrix_disables_graph_capture(
    build_training_task, kind, learns_matrix, expected
):
    weights = LoadedModel(Path(), build_training_task("gray").model, {}, "", {})
    spec = OperatorConfig(kind).build_spec_for_rate((16, 16), 0.25)
    task = build_general_task(weights, BatchConfig(), spec, learns_matrix)
    assert task.supports_capture(CPU) == expected


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("role", ["gray", "unfolded", "general"])
def test_bfloat16_gradient_matches_float32(build_sampler, monkeypatch, role, batch_size):
    model, sampler = read_weights(BUNDLED_WEIGHTS[role]).model, build_sampler()
    spec = GaussianSpec(height=32, width=32, row_count=64, channels=1, block=16, seed=0)

    def compute_gradient(has_bfloat16):
        monkeypatch.setattr("dmpcs.runtime.devices.has_bfloat16", lambda device: has_bfloat16)
        torch.manual_seed(0)
        crops = sampler.sample_batch(batch_size, 32, [1])
        if role == "gray":
            loss = compute_denoising_loss(model, crops)
        elif role == "unfolded":
            loss = compute_unfolded_loss(model, crops[0], sample_spectral_operator(32, CPU))
        else:
            loss = compute_general_loss(model, crops[0], factorize_spec(spec, CPU), 1)
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    assert torch.cosine_similarity(compute_gradient(False), compute_gradient(True), dim=0) > 0.9
