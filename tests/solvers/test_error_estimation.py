import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.solvers.divergence import estimate_divergence, get_probe_direction


def test_probe_finds_known_divergence(gray_image, build_problems):
    (problem,) = build_problems(dmpcs.sense(gray_image))
    perturbation = 0.07 * get_probe_direction(problem.operator, 1)[None]
    inputs = torch.linspace(-1, 3, perturbation.shape[1])
    change = (inputs + perturbation).clamp(max=0) - (inputs - perturbation).clamp(max=0)
    assert float(estimate_divergence(change, 2 * perturbation)) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("rate", "noise"), [(0.04, 0), (0.25, 0), (0.1, 0.03)])
def test_estimated_psnr_is_within_2_db_and_ignores_reference(gray_image, rate, noise):
    measurement = dmpcs.sense(gray_image, rate, noise=noise)
    scored = dmpcs.reconstruct(measurement, reference=gray_image)
    assert scored.estimated_psnr == pytest.approx(scored.psnr, abs=2)
    assert dmpcs.reconstruct(measurement).estimated_psnr == scored.estimated_psnr


@pytest.mark.parametrize("preset", ["fast", "balanced"])
@pytest.mark.parametrize(("rate", "noise"), [(0.04, 0.06), (0.1, 0), (0.1, 0.06), (0.25, 0.02)])
def test_estimated_psnr_is_within_3_db_under_noise(gray_image, preset, rate, noise):
    measurement = dmpcs.sense(gray_image, rate, noise=noise)
    result = dmpcs.reconstruct(measurement, preset=preset, reference=gray_image)
    assert result.estimated_psnr == pytest.approx(result.psnr, abs=3)


def test_estimated_psnr_is_within_2_db_in_color(rgb_image):
    result = dmpcs.reconstruct(dmpcs.sense(rgb_image), reference=rgb_image)
    assert result.estimated_psnr == pytest.approx(result.psnr, abs=2)


@pytest.mark.parametrize("shape", [(1, 1), (9, 30), (24, 24, 3)])
@pytest.mark.parametrize("options", [{"steps": 1}, {"steps": 2}, {"preset": "fast"}], ids=str)
def test_estimated_psnr_is_finite_or_none(shape, options):
    for image in (np.zeros(shape), np.random.default_rng(0).random(shape)):
        for rate, noise in [(1e-6, 0), (0.3, 0), (0.3, 10), (0.99, 1e-9), (1, 0.1), (1, 0)]:
            result = dmpcs.reconstruct(dmpcs.sense(image, rate, noise=noise), **options)
            assert result.estimated_psnr is None or np.isfinite(result.estimated_psnr)


@pytest.mark.parametrize(
    ("scene", "rate"),
    [
        ("photograph", 1e-6),
        ("photograph", 1),
        ("checkerboard", 0.1),
        ("checkerboard", 0.5),
        ("noise", 0.3),
        ("noise", 0.9),
    ],
)
def test_estimated_psnr_is_none_where_not_calibrated(gray_crop, scene, rate):
    image = {
        "photograph": gray_crop,
        "checkerboard": (np.indices((64, 64)) // 4).sum(0) % 2.0,
        "noise": np.random.default_rng(0).random((64, 64)),
    }[scene]
    assert dmpcs.reconstruct(dmpcs.sense(image, rate), preset="fast").estimated_psnr is None
