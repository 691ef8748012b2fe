"""A CPU runs the networks in one precision, so these tests force each in turn."""

from dataclasses import replace

import pytest

import dmpcs
from dmpcs.numerics.metrics import compute_psnr


@pytest.fixture
def run_in_both_precisions(monkeypatch):
    monkeypatch.setattr("dmpcs.solvers.adaptation._UPDATE_COUNT", 3)

    def run_function(function):
        for is_native in (False, True):
            monkeypatch.setattr(
                "dmpcs.runtime.devices.has_bfloat16", lambda device, on=is_native: on
            )
            yield function()

    return run_function


@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        ("spectral", {}),
        ("spectral", {"preset": "fast"}),
        ("spectral", {"preset": "best", "steps": 12}),
        ("gaussian", {"steps": 4}),
        ("hadamard", {"preset": "fast"}),
    ],
)
def test_bfloat16_reconstructs_as_well_as_float32(
    rgb_image, run_in_both_precisions, operator, settings
):
    image = rgb_image[40:72, 40:72]
    measurement = dmpcs.sense(image, 0.25, noise=0.01, operator=operator)
    exact, rounded = run_in_both_precisions(
        lambda: dmpcs.reconstruct(measurement, **settings).image
    )
    assert 0 < abs(compute_psnr(exact, image) - compute_psnr(rounded, image)) < 0.1


@pytest.mark.parametrize("operator", ["spectral", "hadamard"])
def test_bfloat16_estimates_about_the_same_noise(gray_crop, run_in_both_precisions, operator):
    measurement = replace(dmpcs.sense(gray_crop, 0.25, noise=0.05, operator=operator), noise=None)
    exact, rounded = run_in_both_precisions(lambda: dmpcs.reconstruct(measurement, "linear").noise)
    assert exact > 0.01
    assert rounded == pytest.approx(exact, rel=0.2)
