"""No preset is much worse than `linear`, or than a lower sampling rate."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy.fft import dct, dctn
from skimage import data

import dmpcs
from dmpcs.models.thin_images import extend_coefficients, reduce_coefficients
from dmpcs.numerics.transforms import idct
from dmpcs.operators.spectral_design import design_spectral_operator


def compute_reconstruction_psnr(measurement, image, method="auto", **options):
    return dmpcs.reconstruct(measurement, method, reference=image, **options).psnr


@pytest.fixture(scope="module")
def text_image():
    canvas = Image.new("L", (64, 64))
    ImageDraw.Draw(canvas).text(
        (1, 2), "Walsh and\nHadamard\n24680", 255, ImageFont.load_default(12)
    )
    return np.asarray(canvas) / 255


def test_chroma_detail_psnr_does_not_drop_with_rate(gray_image):
    gray = gray_image.reshape(64, 4, 64, 4).mean((1, 3))
    image = np.dstack([gray, np.zeros_like(gray), 1 - gray])
    scores = [compute_reconstruction_psnr(dmpcs.sense(image, r), image) for r in (0.4, 0.41, 0.6)]
    assert np.diff(scores).min() > -0.2


@pytest.mark.parametrize("shape", [(13, 13, 3), (1, 300, 3), (40, 57, 3)])
def test_color_design_has_requested_measurement_count_at_high_rates(shape):
    value_count = np.prod(shape)
    for count in np.linspace(0.4 * value_count, value_count, 40).astype(int):
        assert design_spectral_operator(shape, count / value_count, 0).measurement_count == count


def test_extended_coefficients_are_those_of_mirrored_copies():
    coefficients = torch.randn(1, 2, 8, generator=torch.Generator().manual_seed(0))
    image = idct(coefficients)
    mirrored = torch.cat([image, image.flip(1), image], 1)
    torch.testing.assert_close(idct(extend_coefficients(coefficients, (3, 1))), mirrored)
    noisy = extend_coefficients(coefficients, (3, 1), torch.ones_like)
    torch.testing.assert_close(reduce_coefficients(noisy, (3, 1)), coefficients)


@pytest.mark.parametrize("preset", ["fast", "balanced"])
@pytest.mark.parametrize("operator", ["spectral", "hadamard"])
def test_thin_image_psnr_is_not_below_linear(gray_image, operator, preset):
    gains = []
    for seed, image in enumerate([gray_image[128:129], gray_image[:, 90:92], gray_image[60:61]]):
        measurement = dmpcs.sense(image, 0.1, seed, operator=operator)
        linear = compute_reconstruction_psnr(measurement, image, "linear")
        gains.append(compute_reconstruction_psnr(measurement, image, preset=preset) - linear)
    assert np.mean(gains) > -0.3


@pytest.mark.parametrize("operator", ["hadamard", "spectral"])
def test_fully_sampled_text_with_unknown_noise_exceeds_55_db(text_image, operator):
    measurement = replace(dmpcs.sense(text_image, 1, operator=operator), noise=None)
    assert compute_reconstruction_psnr(measurement, text_image) > 55


@pytest.mark.parametrize("rate", [0.5, 1])
def test_low_noise_binary_target_is_not_smoothed(rate):
    image = np.zeros((64, 64))
    image[7:30, 5:40] = np.arange(35) // 5 % 2
    image[37:56, 21:44] = 1
    known = dmpcs.sense(image, rate, noise=0.002, operator="hadamard")
    unknown_psnr = compute_reconstruction_psnr(replace(known, noise=None), image)
    assert unknown_psnr > compute_reconstruction_psnr(known, image) - 0.5


def test_patterns_adapted_to_scene_psnr_is_not_below_linear(text_image):
    image, cosines = text_image[:32, :32], dct(np.eye(32), norm="ortho", axis=0)
    largest = np.argsort(-np.abs(dctn(image, norm="ortho")), axis=None)[:150]
    measurement = dmpcs.sense(image, matrix=np.kron(cosines, cosines)[largest])
    linear = compute_reconstruction_psnr(measurement, image, "linear")
    assert compute_reconstruction_psnr(measurement, image) > linear - 0.3


def test_noisy_fully_sampled_texture_psnr_is_not_below_linear():
    image = data.grass()[:128, :128].reshape(64, 2, 64, 2).mean((1, 3)) / 255
    measurement = dmpcs.sense(image, 1, noise=0.1 * image.std(), operator="hadamard")
    linear = compute_reconstruction_psnr(measurement, image, "linear")
    assert compute_reconstruction_psnr(measurement, image) > linear - 0.3
