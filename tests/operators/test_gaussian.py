from statistics import NormalDist

import numpy as np
import pytest

import dmpcs
from dmpcs.operators.dense import GaussianSpec


def test_entries_follow_the_specification():
    words = np.random.PCG64(7).random_raw(12).tolist()
    draws = [word >> shift & 0xFFFF for word in words for shift in (0, 16, 32, 48)][:45]
    expected = [NormalDist(0, 3**-0.5).inv_cdf((draw + 0.5) / 65536) for draw in draws]
    np.testing.assert_allclose(
        GaussianSpec(height=3, width=5, row_count=3, channels=1, block=None, seed=7)
        .build_matrix()
        .flatten(),
        expected,
        rtol=1e-6,
    )


def test_entries_have_variance_one_over_m():
    assert GaussianSpec(
        height=64, width=64, row_count=500, channels=1, block=None, seed=0
    ).build_matrix().var() == pytest.approx(1 / 500, rel=0.01)


def test_each_channel_is_measured_by_the_stored_matrix(rgb_image, working_directory):
    image = rgb_image[:9, :11]
    dmpcs.sense(image, 0.2, seed=3, operator="gaussian").save("y.npz")
    measurement = dmpcs.load("y.npz")
    expected = measurement.operator.build_matrix().numpy() @ image.reshape(99, 3)
    np.testing.assert_allclose(measurement.y, expected.T.ravel(), atol=1e-5)


def test_matrix_over_memory_limit_is_rejected_with_alternatives():
    with pytest.raises(dmpcs.DmpcsError, match=r"25\.6 GiB, over the limit of 4 GiB.*spectral"):
        dmpcs.sense(np.zeros((512, 512)), 0.1, operator="gaussian")
