import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.models.diffusion import DiffusionModel, compute_ddpm_sigmas
from dmpcs.numerics.metrics import compute_psnr
from dmpcs.solvers.amp import build_diffusion_denoiser


@pytest.fixture(scope="module")
def downsampled_image(gray_image):
    return gray_image.reshape(128, 2, 128, 2).mean((1, 3))


@pytest.fixture(scope="module")
def measurement(downsampled_image):
    return dmpcs.sense(downsampled_image, 0.25, operator="gaussian")


def compute_max_sigma_error(result):
    return max(abs(step.sigma_predicted / step.sigma_measured - 1) for step in result.steps)


def test_state_evolution_holds_and_dmp_exceeds_thresholding(downsampled_image, measurement):
    dmp, amp = (
        dmpcs.reconstruct(measurement, method, reference=downsampled_image)
        for method in ("dmp", "amp")
    )
    for result in (dmp, amp):
        assert compute_max_sigma_error(result) < 0.05
        assert result.estimated_psnr == pytest.approx(result.psnr, abs=1)
    assert dmp.psnr > amp.psnr + 2 > 28


def test_state_evolution_fails_without_onsager_term(downsampled_image, measurement, monkeypatch):
    monkeypatch.setattr("dmpcs.solvers.amp._compute_onsager_term", lambda residual, divergence: 0)
    result = dmpcs.reconstruct(measurement, steps=8, reference=downsampled_image)
    assert compute_max_sigma_error(result) > 0.1
    assert result.steps[-1].sigma_measured > 2 * result.steps[0].sigma_measured


def test_perfect_denoiser_output_matches_schedule():
    """Under Assumptions 2 and 3, eta gives x plus the noise of an earlier diffusion step."""
    sigmas, sigma = compute_ddpm_sigmas(torch.device("cpu")), torch.full((1, 1, 1), 0.5)
    eta = build_diffusion_denoiser(DiffusionModel(lambda z, _: torch.zeros_like(z), sigmas), 0.25)
    early, late, last = (float(eta(sigma, sigma, remaining)) for remaining in (1, 0.5, 0))
    assert 0.25 > early > late > last == 0
    assert (sigmas - early).abs().min() < 1e-7


@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (20, 24, 3)])
@pytest.mark.parametrize("method", ["dmp", "amp", "linear"])
def test_few_measurements_do_not_diverge(shape, method):
    """The mean is in the measurements, so the error must stay far below an all-zero image's."""
    image = 2 + np.random.default_rng(0).random(shape)
    for rate, noise in [(0.1, 0), (0.5, 0.01), (1, 0)]:
        measurement = dmpcs.sense(image, rate, noise=noise, operator="gaussian")
        estimate = dmpcs.reconstruct(measurement, method, preset="fast").image
        assert estimate.shape == shape
        assert np.sqrt(np.mean((estimate - image) ** 2)) < 0.45


def test_low_contrast_color_image_is_recovered(rgb_image):
    image = rgb_image[:48, 32:80]
    low_contrast = dmpcs.sense(0.9 + image / 50, 0.4, operator="gaussian")
    dmp, linear = (
        compute_psnr(50 * (dmpcs.reconstruct(low_contrast, m).image - 0.9), image)
        for m in ("dmp", "linear")
    )
    assert dmp > linear + 1 > 22
