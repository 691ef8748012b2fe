import math
from dataclasses import replace

import numpy as np
import pytest

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

METHODS = ["dmp", "dun", "linear", "tv"]


def compute_reconstruction_psnr(image, rate=0.1, method="dmp"):
    return compute_psnr(dmpcs.reconstruct(dmpcs.sense(image, rate), method).image, image)


@pytest.mark.parametrize(("tint", "gain"), [((1, 0.95, 0.9), 0.3), ((1, 0, -1), 3)])
def test_joint_sampling_exceeds_independent_sampling(gray_image, monkeypatch, tint, gain):
    image = 0.5 + (gray_image[::2, ::2, None] - 0.5) * tint
    joint_psnr = compute_reconstruction_psnr(image)
    monkeypatch.setattr("dmpcs.operators.spectral_design.MIN_JOINT_MEASUREMENT_COUNT", math.inf)
    assert joint_psnr > compute_reconstruction_psnr(image) + gain


@pytest.mark.parametrize(("method", "floor"), [("dmp", 37), ("linear", 27)])
def test_fine_chroma_is_not_attributed_to_luma(gray_image, method, floor):
    rows, columns = np.mgrid[:128, :128]
    stripes = 0.15 * np.sin(1.1 * columns + 0.4 * rows)[..., None] * (1, 0, -1)
    assert (
        compute_reconstruction_psnr(0.2 + 0.6 * gray_image[::2, ::2, None] + stripes, 0.35, method)
        > floor
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("color", [(0, 0, 0), (0.2, 0.5, 0.9)])
def test_constant_color_is_recovered_exactly(method, color):
    image = np.full((48, 50, 3), color, float)
    result = dmpcs.reconstruct(dmpcs.sense(image), method)
    np.testing.assert_allclose(result.image, image, atol=1e-5)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("shape", [(1, 900), (700, 2), (37, 53)])
def test_result_reproduces_joint_measurements(rgb_image, method, shape):
    image = rgb_image.reshape(-1, 3)[: math.prod(shape)].reshape(*shape, 3)
    measurement = dmpcs.sense(image, 0.3)
    assert measurement.operator.joint_channels
    remeasured = dmpcs.sense(dmpcs.reconstruct(measurement, method).image, 0.3)
    np.testing.assert_allclose(remeasured.y, measurement.y, atol=1e-3)


@pytest.mark.parametrize("method", ["dmp", "linear"])
def test_unknown_noise_is_estimated_on_joint_channels(rgb_image, method):
    measurement = replace(dmpcs.sense(rgb_image, 0.2, noise=0.1), noise=None)
    assert dmpcs.reconstruct(measurement, method).noise == pytest.approx(0.1, rel=0.2)
