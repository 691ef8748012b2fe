import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from dmpcs import DmpcsError
from dmpcs.io.weights import read_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.numerics.muon import orthogonalize_matrices
from dmpcs.training.config import BatchConfig, TrainingConfig
from dmpcs.training.crops import CropSampler
from dmpcs.training.datasets import DatasetSplit
from dmpcs.training.denoiser_task import build_denoiser_task
from dmpcs.training.loop import TrainingRun, run_training
from dmpcs.training.losses import compute_denoising_loss
from dmpcs.training.synthetic_images import generate_image
from dmpcs.training.tasks import Objective
from dmpcs.training.trainer import Trainer

CPU = torch.device("cpu")


def build_linear_objective(module, get_slope):
    """Return an objective with the gradient `get_slope(step_index)` for every parameter."""

    def build_loss_function(step_index, device):
        return lambda _: get_slope(step_index) * parameters_to_vector(module.parameters()).sum()

    return Objective(module, build_loss_function)


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_muon_equalizes_singular_values(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalize_matrices(1e-4 * torch.randn(2, *shape)))
    assert 0.6 < values.min() <= values.max() < 1.3


@pytest.mark.parametrize(
    ("final_learning_rate", "expected"),
    [(None, [0.0001, 0.0025, 0.0]), (0.002, [0.0001, 0.0035, 0.002])],
)
def test_learning_rate_warms_up_and_decays_to_final_value(final_learning_rate, expected):
    config = TrainingConfig(None, 1000, 0, 0.005, final_learning_rate)
    actual = [config.compute_learning_rate(index, index / 1000) for index in (0, 500, 1000)]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("is_color", [False, True])
def test_training_lowers_the_loss(is_color):
    torch.manual_seed(0)
    task = build_denoiser_task(None, is_color, BatchConfig(16, 32), (1, 1, 0), (16, 16, 4))
    sampler = CropSampler([generate_image(np.random.default_rng(0), is_color)], CPU)

    @torch.no_grad()
    def compute_loss():
        torch.manual_seed(1000)
        return compute_denoising_loss(task.model, sampler.sample_batch(32, 64)).item()

    initial_loss = compute_loss()
    trainer = Trainer(task, sampler, TrainingConfig(steps=50, learning_rate=0.05))
    while trainer.progress < 1:
        trainer.step()
    assert compute_loss() < 0.95 * initial_loss


def test_added_residual_blocks_preserve_the_output():
    weights, noisy = read_weights(BUNDLED_WEIGHTS["gray"]), 0.1 * torch.eye(32)[None]
    deeper = build_denoiser_task(weights, False, BatchConfig(), (3, 3, 7)).model
    assert deeper.config.depths == (3, 3, 7)
    outputs = [denoiser(noisy, lambda f: 0.01 + 0 * f) for denoiser in (deeper, weights.model)]
    torch.testing.assert_close(*outputs)


def test_joint_gradient_is_the_sum_of_unit_gradients(build_training_task, build_sampler):
    task = build_training_task("joint")
    network, denoiser = (objective.module for objective in task.objectives)
    assert denoiser is network.denoiser
    objectives = [
        build_linear_objective(network, lambda _: 1e3),
        build_linear_objective(denoiser, lambda _: -1e-6),
    ]
    Trainer(replace(task, objectives=objectives), build_sampler(), TrainingConfig(steps=1)).step()
    network_term, denoiser_term = (
        len(parameters_to_vector(module.parameters())) ** -0.5 for module in (network, denoiser)
    )
    assert network.gates.weight.grad.mean() == pytest.approx(network_term, rel=1e-3)
    shared_gradient = denoiser.network.head.weight.grad.mean()
    assert shared_gradient == pytest.approx(network_term - denoiser_term, rel=1e-3)


@pytest.mark.parametrize("slope", [math.nan, math.inf])
def test_nonfinite_gradient_is_skipped_until_it_is_the_majority(
    build_training_task, build_sampler, slope
):
    task = build_training_task("gray")
    objective = build_linear_objective(task.model, lambda index: slope if index > 1 else 1.0)
    config = TrainingConfig(steps=9)
    trainer = Trainer(replace(task, objectives=[objective]), build_sampler(), config)
    for _ in range(3):
        trainer.step()
    trainer.check_divergence()
    trainer.step()
    assert all(tensor.isfinite().all() for tensor in trainer.export_state().values())
    with pytest.raises(DmpcsError, match="diverged by step 4: 1 of the last 1 gradients"):
        trainer.check_divergence()


@pytest.mark.parametrize("role", ["gray", "unfolded", "joint"])
def test_interrupted_run_resumes_to_identical_weights(
    build_training_task, gray_image, tmp_path, role
):
    image = np.uint8(255 * gray_image)

    def start_run(name, seed=0):
        config = TrainingConfig(steps=3, seed=seed)
        run = TrainingRun(partial(build_training_task, role), config, None, tmp_path / name)
        task = replace(run.initialize_task(), validators={})
        return run_training(run, task, DatasetSplit([image], []), CPU, False)

    list(start_run("complete"))
    next(progress for progress in start_run("resumed") if progress.step_count == 2)
    with pytest.raises(DmpcsError, match=r"interrupted run had seed 0 \(now 1\)"):
        next(start_run("resumed", seed=1))
    assert [progress.step_count for progress in start_run("resumed")] == [1, 2, 3]
    complete, resumed = (read_weights(tmp_path / name) for name in ("complete", "resumed"))
    assert resumed.checksum == complete.checksum
    assert not list(tmp_path.glob("*.resume"))
