import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import torch

import dmpcs
from dmpcs.operator_factory import OperatorConfig

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
TALL_MATRIX = RNG.normal(size=(90, 64))


def build_patterns(shape, order, **options):
    operator = OperatorConfig("hadamard", order=order, **options).build_spec_for_rate(shape, 1)
    return np.sign(operator.build_matrix().numpy()).reshape(-1, *shape)


def test_hadamard_orders_match_their_definitions():
    np.testing.assert_array_equal(
        build_patterns((8, 16), "natural").reshape(128, -1), scipy.linalg.hadamard(128)
    )
    changes = np.count_nonzero(
        np.diff(build_patterns((8, 16), "sequency").reshape(128, -1)), axis=1
    )
    assert changes.tolist() == list(range(128))
    pieces = [
        sum(scipy.ndimage.label(p == s)[1] for s in (1, -1))
        for p in build_patterns((8, 16), "cake")
    ]
    assert pieces == sorted(pieces)
    zigzag = build_patterns((8, 8), "zigzag")[:7]
    sequencies = [
        (np.count_nonzero(np.diff(p[:, 0])), np.count_nonzero(np.diff(p[0]))) for p in zigzag
    ]
    assert sequencies == [(0, 0), (0, 1), (1, 0), (2, 0), (1, 1), (0, 2), (0, 3)]


@pytest.mark.parametrize("order", ["natural", "sequency", "zigzag"])
def test_column_layout_transposes_hadamard_patterns(order):
    transposed = build_patterns((16, 4), order).transpose(0, 2, 1)
    np.testing.assert_array_equal(build_patterns((4, 16), order, layout="column"), transposed)


def test_megapixel_hadamard_uses_fast_transform():
    image = RNG.random((1024, 1024))
    y = dmpcs.sense(image, 1, operator="hadamard", order="natural").y
    sylvester = scipy.linalg.hadamard(1024)
    np.testing.assert_allclose(y, (sylvester @ image @ sylvester).ravel() / 1024, atol=1e-4)


def test_every_matrix_layout_gives_same_measurements():
    stack, image = RNG.normal(size=(7, 4, 6)), RNG.random((4, 6))
    flat, by_column = stack.reshape(7, -1), stack.reshape(7, -1, order="F")
    forms = [(m, "row") for m in (stack, flat, flat.T, np.moveaxis(stack, 0, 2))]
    for matrix, layout in [*forms, (by_column, "column")]:
        y = dmpcs.sense(image, matrix=matrix, layout=layout).y
        np.testing.assert_allclose(y, flat @ image.ravel(), atol=1e-5)


def test_blocks_are_row_major_and_zero_padded():
    image = RNG.random((10, 20))
    blocks = np.pad(image, [(0, 6), (0, 4)]).reshape(2, 8, 3, 8).swapaxes(1, 2).reshape(6, 64)
    y = dmpcs.sense(image, 0.25, matrix=TALL_MATRIX, block=8).y
    np.testing.assert_allclose(y, (blocks @ TALL_MATRIX[:16].T).ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"matrix": np.ones((5, 16))}, "--block 4"),
        ({"matrix": np.ones((8, 8, 8))}, "MxHxW or HxWxM"),
        ({"matrix": np.zeros((5, 64))}, "not zero"),
        ({"matrix": TALL_MATRIX + 1j}, "complex"),
        ({"matrix": TALL_MATRIX[:5], "rate": 0.5}, "needs 32 patterns, but there are 5"),
        ({"operator": "hadamard", "order": [0, 3, 3]}, "at most once"),
        ({"operator": "hadamard", "order": [0, 64]}, "64"),
    ],
)
def test_invalid_patterns_are_rejected(options, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        dmpcs.sense(np.eye(8), **options)


def test_nearly_identical_patterns_are_factorized_accurately():
    matrix = 100 + np.random.default_rng(0).normal(size=(40, 64)).astype("f") / 10
    spec = OperatorConfig(matrix=matrix).build_spec_for_row_count((8, 8), 40)
    gram, images = spec.build_channel_operator().factorize(1.0, CPU), torch.randn(1, 1, 8, 8)
    exact, _ = gram.rotate(images.flatten(1).double() @ torch.tensor(matrix).double().T)
    assert ((gram.operator(images) - exact) / gram.row_energies.sqrt()).abs().max() < 1e-5
