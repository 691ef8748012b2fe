import math

import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.operators.row_orthogonal import RowOrthogonalOperator
from dmpcs.operators.spectral_design import design_spectral_operator

SHAPES = [(1, 1), (1, 17), (2, 2), (13, 7), (16, 24)]


def build_component(shape, rate):
    return RowOrthogonalOperator(design_spectral_operator(shape, rate, 0), 0).double()


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("rate", [0.4, 0.8])
def test_partial_hartley_has_orthonormal_rows_and_correct_adjoint(shape, rate):
    operator = build_component(shape, rate)
    matrix = operator.apply_hartley(torch.eye(len(operator.weights)).double()).T
    identity = torch.eye(operator.projection_count).double()
    np.testing.assert_allclose(matrix @ matrix.T, identity, atol=1e-12)
    np.testing.assert_allclose(operator.apply_hartley_adjoint(identity), matrix, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_merge_inverts_split(shape):
    operator, x = (
        build_component(shape, 0.3),
        torch.arange(math.prod(shape)).double().view(1, 1, *shape),
    )
    np.testing.assert_allclose(
        operator.merge_coefficients(*operator.split_coefficients(x)), x, atol=1e-12
    )


def test_patterns_have_unit_energy_on_average():
    matrix = build_component((16, 24), 0.3)(torch.eye(384).double().view(-1, 1, 16, 24))
    assert matrix.square().sum(0).mean() == pytest.approx(1, abs=0.02)


def test_measurement_count_is_exact_for_any_shape_and_rate():
    rng = np.random.default_rng(0)
    for _ in range(400):
        shape = (*map(int, rng.integers(1, 40, 2)), 3)[: rng.integers(2, 4)]
        rate = rng.choice([1.0, 1e-9, rng.random(), rng.random() ** 4])
        assert design_spectral_operator(shape, rate, 0).measurement_count == max(
            1, round(rate * math.prod(shape))
        )


@pytest.mark.parametrize("shape", [(19, 23), (19, 23, 3)])
def test_only_the_measurements_depend_on_the_image(shape):
    a, b = np.random.default_rng(0).random((2, *shape))
    first, second, both = (dmpcs.sense(x, 0.3) for x in (a, b, 2 * a - 3 * b))
    np.testing.assert_allclose(both.y, 2 * first.y - 3 * second.y, atol=1e-5)
    assert first.operator == second.operator == dmpcs.sense(0 * a, 0.3).operator


def test_seed_determines_measurements_and_noise(gray_image):
    noisy = dmpcs.sense(gray_image, seed=5, noise=0.02).y
    np.testing.assert_array_equal(noisy, dmpcs.sense(gray_image, seed=5, noise=0.02).y)
    assert np.std(noisy - dmpcs.sense(gray_image, seed=5).y) == pytest.approx(0.02, rel=0.05)
    assert np.std(noisy - dmpcs.sense(gray_image, seed=6).y) > 0.05
