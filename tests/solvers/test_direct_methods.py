import numpy as np
import pytest
import torch

import dmpcs


def sample_binary_patterns(row_count):
    return np.random.default_rng(0).integers(0, 2, (row_count, 256))


@pytest.mark.parametrize("row_count", [100, 400])
def test_inverse_is_the_pseudoinverse(gray_crop, row_count):
    matrix = sample_binary_patterns(row_count)
    measurement = dmpcs.sense(gray_crop[::4, ::4], matrix=matrix, noise=0.1)
    expected = np.linalg.pinv(matrix) @ measurement.y
    assert np.allclose(dmpcs.reconstruct(measurement, "inverse").image.ravel(), expected, atol=1e-3)


def test_inverse_of_spectral_color_matches_the_measurements(rgb_image):
    measurement = dmpcs.sense(rgb_image[::4, ::4], 0.2)
    images = torch.tensor(dmpcs.reconstruct(measurement, "inverse").image).permute(2, 0, 1)
    y = dmpcs.build_operator(measurement.operator)(images[None])[0]
    assert np.allclose(y, measurement.y, atol=1e-3)


def test_dgi_is_the_differential_correlation_in_image_units(gray_crop):
    image, matrix = gray_crop[::4, ::4], sample_binary_patterns(4000)
    measurement = dmpcs.sense(image, matrix=matrix)
    y, sums = measurement.y, matrix.sum(1)
    expected = (y @ matrix - y.mean() / sums.mean() * sums @ matrix) / len(y)
    result = dmpcs.reconstruct(measurement, "dgi").image
    assert np.corrcoef(result.ravel(), expected)[0, 1] > 0.9999
    assert np.std(result - image) < 0.3 * image.std()
    assert result.mean() == pytest.approx(image.mean(), abs=0.01)


@pytest.mark.parametrize("method", ["inverse", "dgi"])
@pytest.mark.parametrize("level", [0, 0.4])
def test_constant_image_is_recovered(method, level):
    measurement = dmpcs.sense(np.full((16, 16), float(level)), 0.3, operator="hadamard")
    assert np.allclose(dmpcs.reconstruct(measurement, method).image, level, atol=1e-5)
