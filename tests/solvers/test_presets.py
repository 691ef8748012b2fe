import numpy as np
import pytest
import torch
from skimage import data

import dmpcs
from dmpcs.config import PRESETS
from dmpcs.numerics.metrics import compute_psnr

PAGE, BRICKS = data.page()[:, :192] / 255, data.brick()[:256:2, :256:2] / 255


def compute_reconstruction_psnr(image, **settings):
    return compute_psnr(dmpcs.reconstruct(dmpcs.sense(image), **settings).image, image)


@pytest.mark.parametrize("image", [PAGE, BRICKS], ids=["page", "bricks"])
def test_quality_rises_with_the_preset_and_fine_tuning_helps_on_text(image):
    fast, balanced, best = (
        compute_reconstruction_psnr(image, preset=name) for name in ("fast", "balanced", "best")
    )
    assert fast < balanced < best
    if image is PAGE:
        iteration_count = PRESETS["best"].iteration_counts["row_orthogonal"]
        assert compute_reconstruction_psnr(image, steps=iteration_count) < best


def test_best_preset_is_deterministic_and_preserves_global_state(gray_crop, monkeypatch):
    monkeypatch.setattr("dmpcs.solvers.adaptation._UPDATE_COUNT", 3)
    measurement = dmpcs.sense(gray_crop[:20, :37], 0.3)
    before, rng_state = dmpcs.reconstruct(measurement).image, torch.get_rng_state()
    first = dmpcs.reconstruct(measurement, preset="best").image
    with torch.inference_mode():
        second = dmpcs.reconstruct(measurement, preset="best").image
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(dmpcs.reconstruct(measurement).image, before)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_fast_preset_defaults_to_unfolded_network(gray_image):
    measurement = dmpcs.sense(gray_image, 0.25)
    default, stepped, explicit = (
        dmpcs.reconstruct(measurement, preset="fast", reference=gray_image, **settings)
        for settings in ({}, {"steps": 4}, {"method": "dmp"})
    )
    assert (default.method, stepped.method, explicit.method) == ("dun", "dmp", "dmp")
    assert default.psnr - 0.3 > explicit.psnr == stepped.psnr
