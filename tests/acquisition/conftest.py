import numpy as np
import pytest

from dmpcs.operator_factory import OperatorConfig


@pytest.fixture(scope="session")
def build_hadamard_matrix():
    """Return a function that gives the first +1/-1 patterns of an order, one per row."""

    def build_hadamard_matrix(order="zigzag", row_count=1000, shape=(64, 64), **options):
        config = OperatorConfig("hadamard", order=order, **options)
        return np.sign(
            config.build_spec_for_row_count(shape, row_count).build_matrix().double().numpy()
        )

    return build_hadamard_matrix


@pytest.fixture(scope="session")
def add_noise():
    """Return a function that adds seeded noise, relative to the spread of the measurements."""
    return lambda y, fraction=0.02: np.random.default_rng(1).normal(y, fraction * np.std(y[1:]))


@pytest.fixture(scope="session")
def hadamard_y(build_hadamard_matrix, gray_crop):
    """The noiseless +1/-1 zigzag measurements of `gray_crop`."""
    return build_hadamard_matrix() @ gray_crop.ravel()


@pytest.fixture(scope="session")
def binary_patterns():
    """Random 0/1 patterns for `oblong_image`."""
    return np.random.default_rng(0).random((500, 32 * 48)) < 0.5


@pytest.fixture(scope="session")
def oblong_image(gray_image):
    return gray_image[40:104:2, 70:166:2]
