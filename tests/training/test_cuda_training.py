"""Training paths that only a GPU runs."""

from pathlib import Path

import numpy as np
import pytest
import torch

from dmpcs.io.weights import read_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.training.config import BatchConfig, TrainingConfig
from dmpcs.training.crops import CropSampler
from dmpcs.training.denoiser_task import build_denoiser_task
from dmpcs.training.gradients import CudaGraphGradientStep, EagerGradientStep
from dmpcs.training.losses import compute_denoising_loss
from dmpcs.training.synthetic_images import generate_image
from dmpcs.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

CUDA = torch.device("cuda", 0)


@pytest.fixture
def reduce_graph_count(monkeypatch):
    """Keep three graphs and replace one every four steps, so that a short run evicts some."""
    monkeypatch.setattr("dmpcs.training.gradients._GRAPH_COUNT", 3)
    monkeypatch.setattr("dmpcs.training.gradients._RECAPTURE_INTERVAL", 4)


@pytest.fixture
def disable_torch_compile(monkeypatch):
    """Test CUDA graphs alone, without the minute that compilation takes."""
    monkeypatch.setattr(torch.nn.Module, "compile", lambda *args, **kwargs: None)


@pytest.mark.parametrize("role", BUNDLED_WEIGHTS)
def test_graph_replay_matches_eager_gradient_on_new_crops(build_training_task, build_sampler, role):
    task = build_training_task(role, 128, is_bundled=True)
    (objective,), model = task.objectives, task.model.to(CUDA)
    torch.manual_seed(0)
    loss_function = objective.build_loss_function(0, CUDA)
    objective = objective._replace(
        build_loss_function=lambda *_: loss_function, batch_config_count=1
    )
    sampler = build_sampler(role, CUDA)
    eager, graphed = (
        EagerGradientStep(objective, sampler),
        CudaGraphGradientStep(objective, sampler),
    )

    def compute_gradient(gradient_step, seed):
        model.zero_grad(set_to_none=False)
        torch.manual_seed(seed)
        gradient_step.accumulate_gradients(seed)
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    def compute_cosine_similarity(*calls):
        return torch.cosine_similarity(*(compute_gradient(*call) for call in calls), dim=0)

    assert compute_cosine_similarity((graphed, 0), (eager, 0)) > 0.99
    assert compute_cosine_similarity((graphed, 1), (eager, 1)) > 0.99
    assert compute_cosine_similarity((graphed, 1), (graphed, 2)) < 0.99


@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize("uses_graphs", [False, True])
@pytest.mark.usefixtures("disable_torch_compile")
def test_cuda_training_lowers_the_loss(is_color, uses_graphs):
    torch.manual_seed(0)
    task = build_denoiser_task(None, is_color, BatchConfig(), (1, 1, 0), (16, 16, 4))
    sampler = CropSampler([generate_image(np.random.default_rng(0), is_color)], CUDA)
    trainer = Trainer(task, sampler, TrainingConfig(steps=150, learning_rate=0.05), uses_graphs)

    @torch.no_grad()
    def compute_loss():
        torch.manual_seed(1000)
        return compute_denoising_loss(task.model, sampler.sample_batch(32, 64)).item()

    initial_loss = compute_loss()
    while trainer.progress < 1:
        trainer.step()
    assert compute_loss() < 0.95 * initial_loss


@pytest.mark.parametrize("role", ["gray", "unfolded", "joint"])
@pytest.mark.usefixtures("reduce_graph_count", "disable_torch_compile")
def test_replayed_step_does_not_synchronize_with_host(build_training_task, build_sampler, role):
    task = build_training_task(role, 128)
    trainer = Trainer(task, build_sampler(role, CUDA), TrainingConfig(steps=20), is_compiled=True)
    for _ in range(9):
        trainer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(3):
            trainer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    trainer.check_divergence()
    assert all(parameter.grad.any() for parameter in task.model.parameters() if parameter.ndim > 3)


@pytest.mark.usefixtures("reduce_graph_count")
def test_compiled_joint_training_keeps_validation_psnr(run_cli):
    options = "--data . --init shipped --steps 12 --learning-rate 1e-5 --device cuda"
    run_cli(f"train joint {options} -o eager")
    run_cli(f"train joint {options} --compile -o compiled")
    eager, compiled = (read_weights(Path(name)) for name in ("eager", "compiled"))
    assert compiled.recipe["device"] == "cuda"
    assert compiled.checksum != compiled.recipe["started_from"]
    for key in ("validation_psnr", "prior_validation_psnr"):
        assert compiled.recipe[key] == pytest.approx(eager.recipe[key], abs=0.3)
