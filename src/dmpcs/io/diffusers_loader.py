"""Loading a diffusers model from a directory or the Hugging Face hub."""

import sys
import warnings
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.models.diffusers_adapter import PREDICTION_TYPES, DiffusersDenoiser, PredictionConfig
from dmpcs.models.diffusion import DiffusionModel, compute_sigmas


def _load_pipeline(name: str) -> Any:
    import diffusers
    from huggingface_hub.utils.tqdm import disable_progress_bars

    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)
    diffusers.logging.disable_progress_bar()
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        index = diffusers.DiffusionPipeline.load_config(name)
    except OSError:
        raise DmpcsError(
            "expected a directory with a model_index.json, or a model available on the hub"
        ) from None
    # Checked before the weights are fetched, which may be gigabytes.
    components = {
        key: entry for key, entry in index.items() if isinstance(entry, list) and entry[0]
    }
    if set(components) != {"unet", "scheduler"} or components["unet"] != [
        "diffusers",
        "UNet2DModel",
    ]:
        raise DmpcsError("a prior must be one unconditional UNet2DModel, on pixels and not latents")
    if components["scheduler"][0] != "diffusers":
        raise DmpcsError("the scheduler requires third-party code, which is never executed")
    try:
        return diffusers.DDPMPipeline.from_pretrained(
            name, use_safetensors=True, low_cpu_mem_usage=False
        )
    except OSError as error:
        raise DmpcsError(
            f"only safetensors weights are loaded, and loading them failed ({error})"
        ) from None


@lru_cache(maxsize=1)
def load_pretrained(name: str, device: torch.device) -> DiffusionModel:
    """Load the unconditional pixel-space model `name`, a directory or hub ID, onto `device`.

    No pickle is read, and no code from the model's repository is executed.
    """
    if not find_spec("diffusers"):
        raise DmpcsError("--prior requires diffusers: pip install 'dmpcs[diffusers]'")
    with (
        wrap_read_errors(Path(name), "a diffusers model"),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        pipeline = _load_pipeline(name)
        unet, scheduler = pipeline.unet, pipeline.scheduler
        config = PredictionConfig.from_scheduler(scheduler)
        if unet.class_embedding is not None:
            raise DmpcsError("the model requires a class label, expected an unconditional one")
        if (
            not hasattr(scheduler, "alphas_cumprod")
            or config.prediction_type not in PREDICTION_TYPES
        ):
            raise DmpcsError(
                f"scheduler {type(scheduler).__name__} predicts {config.prediction_type},"
                f" expected a DDPM schedule and one of {', '.join(PREDICTION_TYPES)}"
            )
        if unet.config.in_channels not in (1, 3) or not unet.config.sample_size:
            raise DmpcsError(
                f"the model has in_channels {unet.config.in_channels} and sample_size"
                f" {unet.config.sample_size}, expected gray or RGB images of a declared size"
            )
        unet.to(device).eval().requires_grad_(False)
        sigmas = compute_sigmas(scheduler.alphas_cumprod.to(device))
        return DiffusionModel(DiffusersDenoiser(unet, sigmas, config), sigmas)
