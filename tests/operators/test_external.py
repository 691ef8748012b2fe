"""Reconstruction under a user's `LinearOperator` subclass."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import dmpcs

SIZE = 32


class Downsampling(dmpcs.LinearOperator):
    input_shape = (1, SIZE, SIZE)
    measurement_count = SIZE**2 // 4

    def forward(self, images):
        return functional.avg_pool2d(images, 2).flatten(1)


class Blur(dmpcs.LinearOperator):
    input_shape = (1, SIZE, SIZE)
    measurement_count = SIZE**2

    def __init__(self):
        super().__init__()
        distances = torch.arange(SIZE) - torch.arange(SIZE)[:, None]
        self.register_buffer("kernel", (-(distances**2) / (2 * 1.5**2)).softmax(1))

    def forward(self, images):
        return (self.kernel @ images @ self.kernel.T).flatten(1)


class PixelMask(dmpcs.LinearOperator):
    def __init__(self, channel_count=1):
        super().__init__()
        self.input_shape = (channel_count, SIZE, SIZE)
        self.mask = torch.rand(self.input_shape, generator=torch.Generator().manual_seed(0)) < 0.3
        self.measurement_count = int(self.mask.sum())

    def forward(self, images):
        return images[:, self.mask]


def measure_image(operator, image, noise_std=0.0, dtype=torch.float32):
    y = operator(torch.tensor(np.atleast_3d(image), dtype=dtype).permute(2, 0, 1)[None])
    return y + noise_std * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def image(gray_crop):
    return gray_crop[:SIZE, :SIZE]


@pytest.mark.parametrize(
    "operator", [Downsampling(), Blur(), PixelMask()], ids=lambda op: type(op).__name__
)
def test_auto_exceeds_linear_and_tv(operator, image):
    y = measure_image(operator, image, 0.01)
    linear, tv, auto = (
        dmpcs.reconstruct(y, method, operator=operator, noise=0.01, reference=image)
        for method in ("linear", "tv", "auto")
    )
    assert (auto.operator, auto.method) == ("custom", "dun")
    assert auto.psnr > linear.psnr + 0.5
    assert auto.psnr > tv.psnr > 20


def test_rgb_channels_are_reconstructed_jointly(rgb_image):
    image, operator = rgb_image[10 : 10 + SIZE, 30 : 30 + SIZE], PixelMask(3)
    y = measure_image(operator, image)[0]
    linear, auto = (
        dmpcs.reconstruct(y, method, operator=operator, noise=0, preset="fast", reference=image)
        for method in ("linear", "auto")
    )
    assert auto.psnr > linear.psnr > 24


def test_unknown_noise_is_estimated(image):
    result = dmpcs.reconstruct(measure_image(Blur(), image, 0.03), "linear", operator=Blur())
    assert result.noise == pytest.approx(0.03, rel=0.4)


def test_rows_are_reconstructed_as_list_in_operator_dtype(image):
    operator = Blur().double()
    y = torch.cat([measure_image(operator, x, dtype=torch.float64) for x in (image, 1 - image)])
    first, second = dmpcs.reconstruct(y, "linear", operator=operator, noise=0.01)
    np.testing.assert_allclose(first.image + second.image, 1, atol=0.01)
    assert operator.kernel.dtype == torch.float64


def test_built_operator_uses_its_fast_path(image):
    measurement = dmpcs.sense(image)
    operator = dmpcs.build_operator(measurement.operator)
    result = dmpcs.reconstruct(measurement.y, operator=operator, noise=0, preset="fast")
    np.testing.assert_array_equal(result.image, dmpcs.reconstruct(measurement, preset="fast").image)


def test_default_adjoint_is_differentiable():
    operator, y = Downsampling(), torch.ones(2, Downsampling.measurement_count, requires_grad=True)
    operator.adjoint(y).sum().backward()
    torch.testing.assert_close(y.grad, torch.ones_like(y))
    with torch.inference_mode():
        torch.testing.assert_close(operator.adjoint(y + 0), torch.full((2, 1, SIZE, SIZE), 0.25))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"input_shape": (SIZE, SIZE)}, "input_shape"),
        ({"measurement_count": 7}, r"expected a real result of shape \(2, 7\)"),
        ({"forward": lambda self, x: Downsampling.forward(self, x) + 1}, "not linear"),
        ({"forward": lambda self, x: Downsampling.forward(self, x) * 1j}, "complex"),
        ({"adjoint": lambda self, y: 4 * dmpcs.LinearOperator.adjoint(self, y)}, "= 4, expected 1"),
    ],
)
def test_invalid_operator_is_rejected(overrides, message):
    operator = type("Invalid", (Downsampling,), overrides)()
    with pytest.raises(dmpcs.DmpcsError, match=message):
        dmpcs.reconstruct(np.ones(Downsampling.measurement_count), operator=operator, noise=0)
