"""Tests that need a GPU. test_gpu_readiness.py has those that a CPU can run."""

from dataclasses import replace

import pytest
import torch

import dmpcs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize("is_noise_known", [True, False])
@pytest.mark.parametrize(
    ("operator_options", "method", "preset"),
    [
        ({}, "dmp", "balanced"),
        ({}, "dmp", "best"),
        ({}, "dun", "fast"),
        ({}, "tv", "fast"),
        ({}, "linear", "fast"),
        ({"operator": "gaussian"}, "dmp", "fast"),
        ({"operator": "gaussian"}, "amp", "fast"),
        ({"operator": "gaussian", "block": 24}, "dun", "balanced"),
        ({"operator": "hadamard"}, "dun", "best"),
        ({"operator": "dct"}, "tv", "fast"),
    ],
)
def test_cuda_agrees_with_the_cpu(rgb_image, operator_options, method, preset, is_noise_known):
    image = rgb_image[:64, :64]
    measurement = dmpcs.sense(image, 0.25, noise=0.02, **operator_options)
    measurement = measurement if is_noise_known else replace(measurement, noise=None)
    cpu, cuda = (
        dmpcs.reconstruct(measurement, method, preset=preset, device=device, reference=image)
        for device in ("cpu", "cuda")
    )
    assert cuda.device == "cuda"
    assert cuda.psnr == pytest.approx(cpu.psnr, abs=0.1)
