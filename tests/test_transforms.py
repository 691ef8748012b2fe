import numpy as np
import pytest
import scipy.fft
import torch

from dmpcs.numerics.transforms import (
    PartialHartley,
    convert_opponent_to_rgb,
    convert_rgb_to_opponent,
    dct,
    idct,
)


def sample_normal(*shape):
    return torch.from_numpy(np.random.default_rng(0).normal(size=shape))


@pytest.mark.parametrize("shape", [(1, 1), (7, 12), (64, 33), (3, 1031), (1030, 1)])
def test_dct_matches_scipy_and_inverts(shape):
    x = sample_normal(*shape)
    np.testing.assert_allclose(dct(x), scipy.fft.dctn(x.numpy(), norm="ortho"), atol=1e-11)
    np.testing.assert_allclose(idct(dct(x)), x, atol=1e-11)


@pytest.mark.parametrize("length", [1, 2, 9, 16, 101])
@pytest.mark.parametrize("is_grad_enabled", [False, True])
def test_hartley_matches_its_definition(length, is_grad_enabled):
    x = sample_normal(length)
    spectrum = np.fft.fft(x.numpy(), norm="ortho")
    hartley = PartialHartley(length, torch.arange(length))
    with torch.set_grad_enabled(is_grad_enabled):
        results = hartley(x), hartley.adjoint(x)
    for result in results:
        np.testing.assert_allclose(result, spectrum.real - spectrum.imag, atol=1e-12)


def test_opponent_transform_is_orthonormal_and_gray_has_no_chroma():
    x = sample_normal(1, 3, 5, 4)
    np.testing.assert_allclose(convert_opponent_to_rgb(convert_rgb_to_opponent(x)), x, atol=1e-14)
    assert convert_rgb_to_opponent(x).norm() == pytest.approx(x.norm())
    assert convert_rgb_to_opponent(x[:, :1].expand(1, 3, 5, 4))[:, 1:].abs().max() < 1e-15
