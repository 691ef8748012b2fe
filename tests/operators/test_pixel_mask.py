import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.numerics.metrics import compute_psnr


@pytest.mark.parametrize("layout", ["row", "column"])
def test_mask_measures_its_pixels_and_inverse_fills_with_zeros(gray_crop, layout, tmp_path):
    mask = np.random.default_rng(0).random(gray_crop.shape) < 0.3
    dmpcs.sense(gray_crop, operator="mask", mask=mask, layout=layout).save(tmp_path / "y.npz")
    measurement = dmpcs.load(tmp_path / "y.npz")
    assert np.allclose(measurement.y, gray_crop[mask] if layout == "row" else gray_crop.T[mask.T])
    assert np.allclose(dmpcs.reconstruct(measurement, "inverse").image, gray_crop * mask, atol=1e-5)


@pytest.mark.parametrize("regularization", [0, 1e-3, 1])
def test_solve_matches_the_explicit_gram_matrix(gray_crop, regularization):
    measurement = dmpcs.sense(gray_crop[:20, :24], 0.15, operator="mask")
    gram = measurement.operator.build_channel_operator().factorize(1.0, torch.device("cpu"))
    y, identity = torch.tensor(measurement.y)[None], torch.eye(len(measurement.y))
    expected = torch.linalg.solve(gram.apply_gram(identity) + regularization * identity, y[0])
    dual = gram.solve(y, torch.full((1, 1), float(regularization)))
    assert (dual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("rate", [0.05, 0.4])
def test_network_psnr_exceeds_linear(gray_crop, rate):
    measurement = dmpcs.sense(gray_crop, rate, operator="mask")
    network, linear = (dmpcs.reconstruct(measurement, m).image for m in ("auto", "linear"))
    assert compute_psnr(gray_crop, network) > compute_psnr(gray_crop, linear)
