from pathlib import Path

import numpy as np
import pytest
import torch

from dmpcs.io.weights import LoadedModel, read_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.models.unet import UNetConfig
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.training.config import BatchConfig
from dmpcs.training.crops import CropSampler
from dmpcs.training.denoiser_task import build_denoiser_task
from dmpcs.training.network_tasks import build_general_task, build_joint_task, build_unfolded_task


@pytest.fixture(scope="session")
def build_training_task():
    """Return the task of a model role, or of "joint", on batches of four crops.

    It fine-tunes the bundled model if `is_bundled`, and otherwise a tiny random denoiser.
    """

    def build_training_task(role, crop_size=32, is_bundled=False):
        if is_bundled:
            weights = read_weights(BUNDLED_WEIGHTS["general" if role == "joint" else role])
        else:
            torch.manual_seed(0)
            denoiser = WienerResidualDenoiser(UNetConfig((8, 8), (0, 1), role == "color"))
            torch.nn.init.normal_(denoiser.network.head.weight, std=0.01)
            weights = LoadedModel(Path(), denoiser, {}, "", {})
        batch = BatchConfig(4, crop_size)
        if role == "joint":
            return build_joint_task(weights, batch, 4)
        if role == "general":
            return build_general_task(weights, batch)
        if role == "unfolded":
            return build_unfolded_task(weights, batch, None if is_bundled else 1)
        return build_denoiser_task(weights, role == "color", batch)

    return build_training_task


@pytest.fixture(scope="session")
def build_sampler(gray_image, rgb_image):
    """Return a `CropSampler` of one photograph, in RGB for the role "color"."""

    def build_sampler(role="gray", device="cpu"):
        image = rgb_image if role == "color" else gray_image
        return CropSampler([np.uint8(255 * image)], torch.device(device))

    return build_sampler
