import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.numerics.metrics import compute_psnr


@pytest.fixture(scope="module")
def denoiser():
    return dmpcs.Denoiser()


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_each_image_is_denoised_at_its_own_sigma(denoiser, rgb_image, channels):
    clean = torch.tensor(rgb_image[:61, 30:100, :channels]).movedim(2, 0).expand(2, -1, -1, -1)
    sigma = torch.tensor([0.05, 0.2])
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    noisy = clean + sigma.view(2, 1, 1, 1) * noise
    result = denoiser(noisy, sigma)
    assert result.dtype == torch.float64
    gains = [
        compute_psnr(r.numpy(), c.numpy()) + 20 * np.log10(s)
        for r, c, s in zip(result, clean, sigma.tolist(), strict=True)
    ]
    assert 3 < gains[0] < gains[1]
    torch.testing.assert_close(denoiser(noisy[1:], 0.2), result[1:], atol=0.01, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 5, 40)])
def test_gradients_reach_image_and_sigma(denoiser, shape):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    sigma = torch.tensor(0.1, requires_grad=True)
    denoiser(x, sigma).square().sum().backward()
    assert x.grad.isfinite().all() & x.grad.any() & sigma.grad.isfinite()
    torch.testing.assert_close(denoiser(x, 0), x, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_converted_module_matches_float32(denoiser, gray_crop, dtype):
    x = torch.tensor(gray_crop[None, None, :16, :16]).to(dtype)
    torch.testing.assert_close(
        dmpcs.Denoiser().to(dtype)(x, 0.1), denoiser(x.float(), 0.1).to(dtype)
    )


def test_complex_input_is_denoised_in_both_parts(denoiser, gray_crop):
    x = torch.tensor(gray_crop[None, None, :16, :16]).float()
    expected = torch.complex(denoiser(x, 0.1), denoiser(1 - x, 0.1))
    torch.testing.assert_close(denoiser(torch.complex(x, 1 - x), 0.1), expected)


@pytest.mark.parametrize(
    ("x", "sigma", "message"),
    [
        (torch.zeros(8, 8), 0.1, "B,C,H,W"),
        (torch.zeros(1, 1, 8, 8), torch.ones(1, 1, 8, 8), "sigma has 64 values"),
        (torch.zeros(1, 1, 8, 8, dtype=torch.uint8), 0.1, "dtype torch.uint8"),
    ],
)
def test_invalid_input_is_rejected(denoiser, x, sigma, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        denoiser(x, sigma)
