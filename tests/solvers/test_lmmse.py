import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency, dct, idct
from dmpcs.solvers.lmmse import compute_lmmse_estimate


@pytest.mark.parametrize("noise", [0, 0.05])
def test_lmmse_equals_dense_wiener_estimate(gray_crop, build_problems, noise):
    (problem,) = build_problems(dmpcs.sense(gray_crop[20:32, 20:36], 0.3, noise=noise))
    matrix = problem.operator(idct(torch.eye(192).view(-1, 1, 12, 16))).T.double()
    spectrum = compute_natural_image_spectrum(compute_radial_frequency(12, 16))
    backprojection = spectrum.flatten()[:, None] * matrix.T
    covariance = matrix @ backprojection + problem.noise_variance * torch.eye(len(matrix))
    expected = backprojection @ torch.linalg.solve(covariance, problem.measurements[0].double())
    np.testing.assert_allclose(dct(compute_lmmse_estimate(problem)).flatten(), expected, atol=1e-4)
