"""The algebra that every operator and every factorization must satisfy."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import scipy.fft
import torch
from msgspec import structs

import dmpcs
from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.factory import SPEC_TYPES

CPU = torch.device("cpu")
TALL_MATRIX = np.random.default_rng(0).normal(size=(90, 64))


def build_spec(shape, rate=None, omitted=(), **options):
    spec = OperatorConfig(**options).build_spec_for_rate(shape, rate)
    return structs.replace(spec, omitted=omitted) if omitted else spec


def build_sparse_spec(shape, matrix):
    with patch("dmpcs.io.sensing_matrices._MIN_SPARSE_SIZE", 0):
        return build_spec(shape, matrix=matrix)


SINGLE_CHANNEL_SPECS = {
    "hadamard": build_spec((8, 16), 0.3, operator="hadamard"),
    "hadamard omitted": build_spec((8, 16), 0.3, (0, 7), operator="hadamard"),
    "hadamard blocks": build_spec((9, 20), 0.14, operator="hadamard", order="cake", block=8),
    "hadamard listed": build_spec((4, 4), operator="hadamard", order=[0, 15, 6]),
    "dct": build_spec((7, 9), 0.3, operator="dct"),
    "gaussian": build_spec((5, 7), 0.5, operator="gaussian"),
    "gaussian blocks": build_spec((10, 3), 0.3, operator="gaussian", block=6),
    "blocks omitted": build_spec((9, 12), 0.25, (1, 4, 5, 6, 7, 30), operator="gaussian", block=4),
    "fourier": build_spec((7, 10), 0.3, operator="fourier"),
    "fourier random": build_spec((8, 8), 0.4, operator="fourier", order="random"),
    "mask": build_spec((6, 9), 0.3, operator="mask"),
    "sparse": build_sparse_spec((8, 16), np.eye(128)[::5] * np.arange(1, 129)),
    "overdetermined": build_spec((8, 8), matrix=TALL_MATRIX),
    "rank deficient": build_spec((8, 17), matrix=TALL_MATRIX[:10].repeat(3, 0), block=8),
}
SPECS = SINGLE_CHANNEL_SPECS | {
    "spectral": build_spec((13, 7), 0.3),
    "spectral full": build_spec((3, 2), 1),
    "spectral independent": build_spec((6, 9, 3), 0.5),
    "spectral joint": build_spec((20, 22, 3), 0.39),
    "hadamard rgb": build_spec((4, 8, 3), 0.5, operator="hadamard"),
    "matrix bands": build_spec((9, 8, 5), 0.25, (2,), matrix=TALL_MATRIX, block=8),
}


def sample_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def compute_dense_matrix(operator):
    return operator(torch.eye(math.prod(operator.input_shape)).view(-1, *operator.input_shape)).T


def test_every_registered_operator_is_tested():
    assert {type(spec) for spec in SPECS.values()} == set(SPEC_TYPES.values())


@pytest.mark.parametrize("name", SPECS)
def test_operator_is_linear_batched_and_has_correct_adjoint(name):
    operator = dmpcs.build_operator(SPECS[name])
    images = sample_normal(3, *operator.input_shape)
    dual = sample_normal(3, operator.measurement_count, seed=1)
    y, backprojection, matrix = (
        operator(images),
        operator.adjoint(dual),
        compute_dense_matrix(operator),
    )
    tolerance = {"atol": 1e-4, "rtol": 1e-4}

    assert isinstance(operator, dmpcs.LinearOperator)
    assert y.shape == (3, SPECS[name].measurement_count)
    combination = operator(2 * images[:1] - 3 * images[1:2])
    torch.testing.assert_close(combination, 2 * y[:1] - 3 * y[1:2], **tolerance)
    torch.testing.assert_close(operator(images[2:]), y[2:], **tolerance)
    torch.testing.assert_close(operator.adjoint(dual[2:]), backprojection[2:], **tolerance)
    torch.testing.assert_close(y, images.flatten(1) @ matrix.T, **tolerance)
    torch.testing.assert_close(backprojection, (dual @ matrix).view_as(images), **tolerance)


@pytest.mark.parametrize("name", SPECS)
def test_forward_and_adjoint_are_differentiable(name):
    operator = dmpcs.build_operator(SPECS[name]).double()
    images = sample_normal(2, *operator.input_shape).double().requires_grad_()
    dual = sample_normal(2, operator.measurement_count).double().requires_grad_()
    (image_gradient,) = torch.autograd.grad(operator(images), images, dual)
    (dual_gradient,) = torch.autograd.grad(operator.adjoint(dual), dual, images)
    torch.testing.assert_close(image_gradient, operator.adjoint(dual))
    torch.testing.assert_close(dual_gradient, operator(images))


@pytest.mark.parametrize("name", SPECS)
def test_spec_round_trips_through_file(name, tmp_path):
    spec = SPECS[name]
    dmpcs.Measurement(np.ones(spec.measurement_count), spec).save(tmp_path / "y.npz")
    loaded = dmpcs.load(tmp_path / "y.npz").operator
    assert (loaded, hash(loaded)) == (spec, hash(spec))
    assert all(loaded != other for other_name, other in SPECS.items() if other_name != name)


@pytest.mark.parametrize("name", [name for name in SPECS if getattr(SPECS[name], "omitted", ())])
def test_omitted_rows_are_removed_from_every_channel(name):
    spec = SPECS[name]
    complete = compute_dense_matrix(dmpcs.build_operator(structs.replace(spec, omitted=())))
    expected = np.delete(complete.unflatten(0, (spec.channel_count, -1)).numpy(), spec.omitted, 1)
    actual = compute_dense_matrix(dmpcs.build_operator(spec))
    np.testing.assert_allclose(actual, expected.reshape(actual.shape), atol=1e-6)


@pytest.mark.parametrize("name", SINGLE_CHANNEL_SPECS)
def test_factorization_is_orthogonal_change_of_basis(name):
    operator = SPECS[name].build_channel_operator()
    gram, images = operator.factorize(1.0, CPU), sample_normal(2, *operator.input_shape)
    rotated, null_space = gram.rotate(operator(images).double())
    np.testing.assert_allclose(rotated, gram.operator(images), atol=1e-4)
    np.testing.assert_allclose(null_space, 0, atol=1e-4)
    dual = sample_normal(*rotated.shape)
    np.testing.assert_allclose(
        (rotated * dual).sum(), (images * gram.operator.adjoint(dual)).sum(), 1e-3
    )
    noise = sample_normal(2, operator.measurement_count).double()
    np.testing.assert_allclose(torch.cat(gram.rotate(noise), 1).norm(), noise.norm())


@pytest.mark.parametrize("is_matrix_free", [False, True])
@pytest.mark.parametrize(
    "name", ["hadamard", "hadamard omitted", "dct", "fourier", "mask", "overdetermined"]
)
def test_correction_equals_dense_lmmse_estimate(name, is_matrix_free, monkeypatch):
    monkeypatch.setattr("dmpcs.numerics.linalg._MIN_SPLIT_ROW_COUNT", 4)
    operator, shape = SPECS[name].build_channel_operator(), SPECS[name].shape
    factorize = dmpcs.LinearOperator.factorize if is_matrix_free else type(operator).factorize
    gram, y = factorize(operator, 1.0, CPU), sample_normal(1, operator.measurement_count).double()
    patterns = compute_dense_matrix(operator).double().reshape(-1, *shape)
    matrix = scipy.fft.dctn(patterns, axes=(1, 2), norm="ortho").reshape(len(patterns), -1)
    spectrum = compute_natural_image_spectrum(compute_radial_frequency(*shape)).numpy().ravel()
    covariance = matrix * spectrum @ matrix.T + 0.01 * np.eye(len(matrix))
    expected = spectrum * (matrix.T @ np.linalg.solve(covariance, y[0].numpy()))
    images = gram.compute_correction(gram.rotate(y)[0].float(), torch.tensor([[0.01]]))
    np.testing.assert_allclose(
        scipy.fft.dctn(images[0, 0], norm="ortho").ravel(), expected, atol=0.01
    )


@pytest.mark.parametrize(
    "options", [{}, {"operator": "hadamard"}, {"operator": "dct", "block": 8}], ids=str
)
def test_public_operator_reproduces_measurement(rgb_image, options):
    image = rgb_image[:32, :64]
    measurement = dmpcs.sense(image, 0.2, **options)
    y = dmpcs.build_operator(measurement.operator)(
        torch.tensor(image).float().permute(2, 0, 1)[None]
    )
    np.testing.assert_allclose(y[0], measurement.y, atol=1e-4)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(13, 7), r"shape \(13, 7\), expected \(batch, 1, 13, 7\)"),
        (torch.zeros(1, 1, 7, 13), "expected"),
        (torch.zeros(1, 1, 13, 7, dtype=torch.cfloat), "real floating-point"),
        (np.zeros((1, 1, 13, 7)), "ndarray"),
    ],
)
def test_invalid_operator_input_is_rejected(images, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        dmpcs.build_operator(SPECS["spectral"])(images)
