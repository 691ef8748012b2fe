import pytest
import torch
from torch.nn.functional import conv2d, conv_transpose2d

from dmpcs.io.weights import read_weights
from dmpcs.models import winograd
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.models.stft_filter import filter_spectral_peaks
from dmpcs.models.tiling import apply_tiled
from dmpcs.models.unet import OutputHead


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def test_winograd_matches_direct_convolution_with_its_gradients():
    shapes = (2, 8, 12, 5), (6, 5, 3, 3), (2, 6)
    inputs = x, weight, bias = [torch.randn(shape, requires_grad=True) for shape in shapes]
    fast = winograd.convolve(x, winograd.transform_kernel(weight), bias)
    direct = conv2d(x.permute(0, 3, 1, 2), weight, padding=1).permute(0, 2, 3, 1)
    direct = direct + bias[:, None, None]
    upstream = torch.randn_like(direct)
    actual, expected = ((y, *torch.autograd.grad(y, inputs, upstream)) for y in (fast, direct))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_output_head_is_transposed_convolution():
    head, x = OutputHead(5), torch.randn(2, 3, 7, 5)
    torch.nn.init.normal_(head.weight)
    torch.testing.assert_close(
        head(x), conv_transpose2d(x.movedim(3, 1), head.weight, None, 2, 1)[:, 0]
    )


def test_stft_filter_keeps_periodic_texture_and_removes_noise():
    stripes = torch.sin(0.9 * torch.arange(96.0)).expand(1, 96, 96)
    assert (filter_spectral_peaks(stripes + torch.randn(1, 96, 96)) - stripes).std() < 0.3


def test_tiling_matches_untiled_local_filter():
    x, kernel = torch.randn(1, 704, 1312), torch.randn(1, 1, 9, 9)
    tiled, halved = apply_tiled(lambda t: (conv2d(t, kernel, padding=4), t[:, ::2, ::2]), [x], 32)
    assert torch.equal(halved, x[:, ::2, ::2].bfloat16())
    torch.testing.assert_close(tiled, conv2d(x, kernel, padding=4), atol=1e-4, rtol=0)


def test_batched_and_frozen_denoiser_match_single_image(monkeypatch):
    monkeypatch.setattr("dmpcs.runtime.devices.has_bfloat16", lambda device: False)
    denoiser, noisy = read_weights(BUNDLED_WEIGHTS["gray"]).model, 0.1 * torch.randn(2, 20, 45)

    def compute_white_spectrum(frequency):
        return torch.full_like(frequency, 0.01)

    batched = denoiser(noisy, compute_white_spectrum)
    sequential = torch.cat(
        [denoiser.requires_grad_(False)(image[None], compute_white_spectrum) for image in noisy]
    )
    torch.testing.assert_close(sequential, batched, atol=1e-4, rtol=0)
