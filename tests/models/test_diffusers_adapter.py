import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from dmpcs.io.diffusers_loader import load_pretrained
from dmpcs.models.diffusers_adapter import (
    PREDICTION_TYPES,
    DiffusersDenoiser,
    PredictionConfig,
    denoise_within_range,
)
from dmpcs.models.diffusion import compute_sigmas

ALPHA_BARS = (1 - torch.linspace(0.01, 0.1, 500) ** 2).cumprod(0)
COMMAND = "reconstruct img.png --rate 0.25 --operator gaussian --steps 2 --prior"


def build_ideal_unet(prediction_type, channel_count):
    """Return the exact denoiser of independent gray pixels of variance 0.25, in -1..1."""

    def unet(x, t):
        assert x.shape[1:] == (channel_count, 8, 12)
        alpha_bar = ALPHA_BARS[t].view(-1, 1, 1, 1)
        variance = (1 - alpha_bar) / alpha_bar / channel_count
        clean = (x.mean(1, True) / alpha_bar.sqrt() * 0.25 / (0.25 + variance)).expand_as(x)
        noise = (x - alpha_bar.sqrt() * clean) / (1 - alpha_bar).sqrt()
        velocity = alpha_bar.sqrt() * noise - (1 - alpha_bar).sqrt() * clean
        outputs = {"epsilon": noise, "v_prediction": velocity, "sample": clean}
        return SimpleNamespace(sample=outputs[prediction_type].repeat(1, 2, 1, 1))

    unet.config = SimpleNamespace(in_channels=channel_count, sample_size=(8, 12))
    return unet


@pytest.mark.parametrize("prediction_type", PREDICTION_TYPES)
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (21, 37)])
def test_ideal_model_returns_wiener_estimate(prediction_type, channel_count, shape):
    noisy = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    sigma = torch.tensor([0.1, 0.4]).view(2, 1, 1)
    model = DiffusersDenoiser(
        build_ideal_unet(prediction_type, channel_count),
        compute_sigmas(ALPHA_BARS),
        PredictionConfig(prediction_type),
    )
    expected = noisy * 0.25**2 / (0.25**2 + sigma**2)
    torch.testing.assert_close(model(noisy, sigma), expected, atol=0.02, rtol=0)


def test_rescaling_preserves_highlights_that_scheduler_would_clip():
    noisy, sigma = torch.full((1, 8, 12), 0.9), torch.full((1, 1, 1), 0.01)
    config = PredictionConfig(clip_sample=True)
    model = DiffusersDenoiser(build_ideal_unet("epsilon", 1), compute_sigmas(ALPHA_BARS), config)
    assert model(noisy, sigma).max() == pytest.approx(0.5)
    torch.testing.assert_close(denoise_within_range(model, noisy, sigma), noisy, atol=0.04, rtol=0)


@pytest.fixture
def save_pipeline(working_directory):
    """Return a function that saves a small untrained pipeline in the working directory."""
    diffusers = pytest.importorskip("diffusers")

    def save_pipeline(name, scheduler="DDPMScheduler", safe=True, scheduler_config=(), **settings):
        unet = diffusers.UNet2DModel(
            sample_size=32,
            block_out_channels=(8,),
            norm_num_groups=2,
            layers_per_block=1,
            down_block_types=("DownBlock2D",),
            up_block_types=("UpBlock2D",),
            add_attention=False,
            **settings,
        )
        scheduler = getattr(diffusers, scheduler).from_config(dict(scheduler_config))
        pipeline = diffusers.DDPMPipeline(unet, scheduler)
        pipeline.save_pretrained(working_directory / name, safe_serialization=safe)
        return working_directory / name

    return save_pipeline


@pytest.mark.parametrize(
    ("scheduler_name", "config"),
    [
        ("DDPMScheduler", {}),
        ("DDPMScheduler", {"clip_sample": False, "prediction_type": "v_prediction"}),
        ("DDPMScheduler", {"thresholding": True, "sample_max_value": 2.5}),
        ("DDIMScheduler", {"clip_sample_range": 0.3, "prediction_type": "sample"}),
        ("EulerDiscreteScheduler", {"clip_sample": True}),  # Euler ignores the setting.
        (
            "EulerDiscreteScheduler",
            {"timestep_type": "continuous", "prediction_type": "v_prediction"},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:diffusers")
def test_x0_matches_diffusers(save_pipeline, monkeypatch, scheduler_name, config):
    import diffusers

    monkeypatch.setattr("dmpcs.runtime.devices.has_bfloat16", lambda device: False)
    path = save_pipeline("model", scheduler_name, scheduler_config=config)
    denoiser = load_pretrained(str(path), torch.device("cpu")).denoise
    z = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    for index in (0, 50, 400):
        scheduler = getattr(diffusers, scheduler_name).from_pretrained(path / "scheduler")
        scheduler.set_timesteps(1000)
        timestep, alpha_bar = scheduler.timesteps[999 - index], scheduler.alphas_cumprod[index]
        sample = z if "Euler" in scheduler_name else z * alpha_bar.sqrt()
        output = denoiser.unet(scheduler.scale_model_input(sample, timestep), timestep).sample
        expected = scheduler.step(output, timestep, sample).pred_original_sample
        sigma = ((1 - alpha_bar) / alpha_bar).sqrt().expand(2, 1, 1, 1)
        torch.testing.assert_close(denoiser.predict_x0(z, sigma), expected, atol=1e-4, rtol=0)


def test_pipeline_directory_is_accepted_as_prior(save_pipeline, run_cli):
    run_cli(f"{COMMAND} {save_pipeline('model')} -o img.recon.npy")
    report = json.loads(Path("img.recon.json").read_text())
    assert (Path(report["weights"]).name, len(report["steps"])) == ("model", 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"safe": False}, "only safetensors"),
        ({"num_class_embeds": 3}, "class label"),
        ({"scheduler": "ScoreSdeVeScheduler"}, "DDPM schedule"),
        ({"in_channels": 4}, "gray or RGB"),
    ],
)
def test_unsupported_model_is_rejected(
    save_pipeline, run_cli_expecting_error, capsys, settings, message
):
    path = save_pipeline("model", **settings)
    capsys.readouterr()
    assert message in run_cli_expecting_error(f"{COMMAND} {path}")


def test_unsupported_directory_is_rejected_before_reading_weights(
    save_pipeline, run_cli_expecting_error, working_directory
):
    assert "model_index.json" in run_cli_expecting_error(f"{COMMAND} {working_directory}")
    components = {
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    Path("model_index.json").write_text(json.dumps(components))
    assert "unconditional" in run_cli_expecting_error(f"{COMMAND} {working_directory}")


def test_missing_dependency_error_names_extra(run_cli_expecting_error, monkeypatch):
    monkeypatch.setattr("dmpcs.io.diffusers_loader.find_spec", lambda name: None)
    assert "dmpcs[diffusers]" in run_cli_expecting_error(f"{COMMAND} any/model")
