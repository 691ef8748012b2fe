from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr

import dmpcs
from dmpcs import batching
from dmpcs.solver_registry import SolverPlan


def reconstruct(measurement, **options):
    return dmpcs.reconstruct(measurement, preset="fast", uncertainty=True, **options)


def compute_coverage(result, reference):
    assert result.std.shape == result.image.shape == reference.shape
    assert result.std.dtype == np.float32
    return np.mean(np.abs(result.image - reference) <= 1.645 * result.std)


@pytest.fixture(scope="module")
def small_crop(gray_crop):
    return gray_crop[16:48, 16:48]


@pytest.mark.parametrize(
    "options",
    [
        {"operator": "spectral"},
        {"operator": "hadamard", "noise": 0.05},
        {"operator": "fourier"},
        {"operator": "gaussian", "block": 32},
    ],
    ids=lambda options: options["operator"],
)
def test_std_predicts_the_size_and_location_of_the_error(gray_crop, options):
    result = reconstruct(dmpcs.sense(gray_crop, 0.1, **options), reference=gray_crop)
    local_error = gaussian_filter((result.image - gray_crop) ** 2, 2)
    assert 0.8 < compute_coverage(result, gray_crop) < 0.98
    assert spearmanr(result.std.ravel(), local_error.ravel()).statistic > 0.65
    assert -6 < result.estimated_psnr - result.psnr < 3


def test_uncertainty_changes_neither_image_nor_report_fields(small_crop):
    measurement, calls = dmpcs.sense(small_crop, 0.25, operator="hadamard"), []
    plain = dmpcs.reconstruct(measurement, preset="fast")
    result = reconstruct(measurement, on_step=lambda *counts: calls.append(counts))
    assert plain.std is None
    np.testing.assert_array_equal(result.image, plain.image)
    assert result.report().keys() == plain.report().keys()
    assert result.steps == plain.steps
    assert calls == [(count, 12) for count in range(1, 13)]


@pytest.mark.parametrize("shape", [(1, 256), (256, 2), (23, 41)])
def test_thin_and_odd_shapes_are_covered(gray_image, shape):
    image = gray_image[-shape[0] :, -shape[1] :]
    assert compute_coverage(reconstruct(dmpcs.sense(image, 0.25)), image) > 0.7


@pytest.mark.parametrize(
    ("operator", "channels"),
    [("spectral", "rgb"), ("hadamard", "rgb"), ("hadamard", "bands"), ("spectral", "frames")],
)
def test_channels_are_covered(rgb_image, operator, channels):
    image = rgb_image[16:48, 40:72]
    measurement = dmpcs.sense(image, 0.25, noise=0.02, operator=operator, channels=channels)
    assert 0.75 < compute_coverage(reconstruct(measurement), image) < 0.99


def test_std_is_high_only_where_a_user_operator_measures_nothing(small_crop):
    is_measured = torch.ones(32, 32, dtype=torch.bool)
    is_measured[2:15, 15:30] = False

    class Occlusion(dmpcs.LinearOperator):
        input_shape, measurement_count = (1, 32, 32), int(is_measured.sum())

        def forward(self, images):
            return images[:, 0, is_measured]

    y = small_crop[is_measured.numpy()]
    result = reconstruct(y, operator=Occlusion(), noise=0.001, steps=1)
    is_covered = np.abs(result.image - small_crop) <= 1.645 * result.std
    assert is_covered[~is_measured].mean() > 0.7
    assert np.median(result.std[is_measured]) < 0.1 * np.median(result.std[~is_measured])


def test_std_has_the_units_of_an_uncalibrated_image(small_crop):
    gain = 1e-12
    measurement = dmpcs.sense(small_crop, 0.25, noise=0.02, operator="hadamard")
    scaled = replace(measurement, y=gain * measurement.y, noise=0.01 * gain, noise_scale=2.0)
    result = reconstruct(replace(scaled, own_units=True))
    np.testing.assert_allclose(result.std / gain, reconstruct(measurement).std, rtol=0.1)
    assert result.estimated_psnr is None


def test_unknown_noise_is_estimated_once(small_crop, monkeypatch):
    calls = []
    for plan_type in SolverPlan.__subclasses__():

        def record_call(*arguments, original=plan_type.estimate_noise_std):
            calls.append(estimate := original(*arguments))
            return estimate

        monkeypatch.setattr(plan_type, "estimate_noise_std", record_call)
    for operator in ("hadamard", "gaussian"):
        calls.clear()
        measurement = dmpcs.sense(small_crop, 0.5, noise=0.1, operator=operator)
        result = reconstruct(replace(measurement, noise=None), steps=3)
        assert sum(estimate is not None for estimate in calls) == 1
        assert compute_coverage(result, small_crop) > 0.7


def test_std_does_not_depend_on_the_batch(small_crop, monkeypatch):
    measurements = [dmpcs.sense(x, 0.25, noise=0.02) for x in (small_crop, small_crop.T / 3)]
    expected = reconstruct(measurements)
    monkeypatch.setattr(batching, "get_max_batch_pixels", lambda device: 1 << 20)
    for batched, separate in zip(reconstruct(measurements), expected, strict=True):
        np.testing.assert_allclose(batched.std, separate.std, rtol=0.15)


@pytest.mark.parametrize("operator", ["spectral", "hadamard"])
def test_one_measurement_gives_a_wide_interval_and_no_psnr(small_crop, operator):
    result = reconstruct(dmpcs.sense(small_crop, 1 / 1024, operator=operator))
    assert result.estimated_psnr is None
    assert compute_coverage(result, small_crop) > 0.7


def test_constant_image_has_zero_std_and_no_psnr():
    result = reconstruct(dmpcs.sense(np.full((32, 32), 0.5), 0.25, operator="hadamard"))
    assert result.std.max() < 1e-5
    assert result.estimated_psnr is None


@pytest.mark.parametrize("operator", ["hadamard", "fourier"])
@pytest.mark.parametrize("square_size", [None, 1, 5])
def test_psnr_of_noise_and_checkerboards_is_not_overestimated(operator, square_size):
    noise = np.random.default_rng(0).random((32, 32))
    image = (np.indices((32, 32)) // square_size).sum(0) % 2.0 if square_size else noise
    result = reconstruct(dmpcs.sense(image, 0.25, noise=0.01, operator=operator), reference=image)
    assert result.estimated_psnr is None or result.estimated_psnr < result.psnr + 6


@pytest.mark.parametrize("options", [{"method": "tv"}, {"method": "amp"}, {"prior": "name"}])
def test_uncalibrated_methods_are_rejected(small_crop, options):
    with pytest.raises(dmpcs.DmpcsError, match="uncertainty is not calibrated for"):
        reconstruct(dmpcs.sense(small_crop, 0.1), **options)
