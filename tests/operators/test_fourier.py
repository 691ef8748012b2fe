import zlib

import numpy as np
import pytest
from PIL import Image

import dmpcs
from dmpcs.numerics.metrics import compute_psnr
from dmpcs.operators.fourier import FOURIER_ORDERS, compute_order_frequencies


def sense_fourier(image, **options):
    return dmpcs.sense(image, operator="fourier", **options)


def build_centered_disk(shape, radius=9):
    ky, kx = np.indices(shape) - np.array(shape)[:, None, None] // 2
    return np.hypot(ky, kx) <= radius


@pytest.mark.parametrize("shape", [(8, 8), (7, 10), (6, 9), (5, 5), (1, 4)])
@pytest.mark.parametrize("order", FOURIER_ORDERS)
def test_full_order_is_invertible(order, shape):
    image = np.random.default_rng(0).random(shape)
    measurement = sense_fourier(image, rate=1, order=order)
    assert measurement.y[0] == pytest.approx(image.sum() / image.size**0.5)
    assert np.allclose(dmpcs.reconstruct(measurement, "inverse").image, image, atol=1e-5)


def test_orders_are_stable_because_stored_files_depend_on_them():
    checksums = {
        order: zlib.crc32(compute_order_frequencies(order, (24, 31), 5).astype("<i8").tobytes())
        for order in FOURIER_ORDERS
    }
    assert checksums == {
        "circular": 132506840,
        "diamond": 3503443579,
        "spiral": 3784292952,
        "random": 1330552049,
        "radial": 3791296662,
    }


def test_listed_frequencies_measure_the_fft_and_ignore_repeated_conjugates(gray_crop):
    measurement = sense_fourier(gray_crop, order=[[0, 0], [2, -3], [-2, 3], [32, 0]])
    spectrum = np.fft.fft2(gray_crop, norm="ortho")
    value = spectrum[2, -3]
    expected = spectrum[0, 0], value.real - value.imag, value.real + value.imag, spectrum[32, 0]
    assert np.allclose(measurement.y, expected, atol=1e-5)


@pytest.mark.parametrize("is_centered", [True, False])
@pytest.mark.parametrize("shape", [(64, 64), (33, 41)])
def test_inverse_of_a_mask_is_the_zero_filled_fft(gray_crop, shape, is_centered):
    image, mask = gray_crop[: shape[0], : shape[1]], build_centered_disk(shape)
    measurement = sense_fourier(image, mask=mask if is_centered else np.fft.ifftshift(mask))
    expected = np.fft.ifft2(np.fft.fft2(image) * np.fft.ifftshift(mask)).real
    assert len(measurement.y) == mask.sum()
    assert np.allclose(dmpcs.reconstruct(measurement, "inverse").image, expected, atol=1e-5)


@pytest.mark.parametrize("order", ["circular", "radial"])
def test_network_psnr_exceeds_linear(gray_crop, order):
    measurement = sense_fourier(gray_crop, rate=0.2, order=order)
    network, linear = (dmpcs.reconstruct(measurement, m).image for m in ("auto", "linear"))
    assert compute_psnr(gray_crop, network) > compute_psnr(gray_crop, linear) + 1


def test_mask_image_round_trips_through_the_command_line(run_cli):
    Image.fromarray(mask := build_centered_disk((64, 64))).save("mask.png")
    run_cli("sense img.png --operator fourier --mask mask.png")
    assert dmpcs.load("y.npz").operator == sense_fourier("img.png", mask=mask).operator


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "zigzag"}, "expected a file or one of circular"),
        ({"order": [[0, 0], [0.5, 1]]}, "two integers"),
        ({"order": [[0, 0], [-40, 1]]}, "ky from -40 to 0, expected -32 to 32"),
        ({"order": np.argwhere(build_centered_disk((64, 64)))}, "positions around 32,32"),
        ({"mask": np.ones((8, 8))}, r"expected \(64, 64\)"),
        ({"mask": np.ones((64, 64)), "rate": 0.1}, "--mask and --rate"),
        ({"mask": np.ones((64, 64)), "order": "spiral"}, "--order and --mask"),
        ({"mask": np.arange(4096).reshape(64, 64)}, "4095 distinct nonzero"),
        ({"mask": np.eye(64)}, "equally dense"),
    ],
)
def test_invalid_selection_is_rejected(gray_crop, options, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        sense_fourier(gray_crop, **options)
