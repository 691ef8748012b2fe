"""The paths for large matrices, on small ones with the thresholds lowered."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import scipy.ndimage
import scipy.sparse
import torch

import dmpcs
from dmpcs.io import sensing_matrices
from dmpcs.numerics.metrics import compute_psnr
from dmpcs.operators import dense, sparse
from dmpcs.operators.factory import get_shared_operator
from dmpcs.solvers import noise_estimation

THRESHOLDS = {
    "SinglePrecisionFactorization": "_MIN_SINGLE_PRECISION_RANK",
    "PreconditionedGramFactorization": "_MAX_FACTORIZED_RANK",
}


@pytest.fixture(autouse=True)
def _clear_shared_operator():
    yield
    get_shared_operator.cache_clear()


def sample_matrix(kind, row_count=300, pixel_count=1024):
    rng, shape = np.random.default_rng(0), (row_count, pixel_count)
    if kind == "gaussian":
        return rng.normal(size=shape)
    return rng.random(shape) < {"binary": 0.5, "sparse": 0.01}[kind]


def get_factorization_name(spec):
    return type(spec.build_channel_operator().factorize(1.0, torch.device("cpu"))).__name__


def reconstruct_with_each_method(measurement):
    get_shared_operator.cache_clear()
    methods = "inverse", "linear", "tv", "dun"
    return [dmpcs.reconstruct(measurement, method, preset="fast").image for method in methods]


def assert_equal_quality(reference, results, expected_results):
    for result, expected in zip(results, expected_results, strict=True):
        assert compute_psnr(reference, result) == pytest.approx(
            compute_psnr(reference, expected), abs=0.25
        )
    np.testing.assert_allclose(results[:2], expected_results[:2], atol=2e-3)


@pytest.mark.parametrize("kind", ["binary", "gaussian"])
def test_large_paths_match_the_float64_eigendecomposition(gray_crop, monkeypatch, kind):
    image = gray_crop[::2, ::2]
    measurement = dmpcs.sense(image, matrix=sample_matrix(kind), noise=0.05)
    expected = reconstruct_with_each_method(measurement)
    monkeypatch.setattr(dense, "_MIN_BYTE_ENTRY_COUNT", 0)
    monkeypatch.setattr(dense, "_CHUNK_SIZE", 128 * 1024)
    for name, threshold in THRESHOLDS.items():
        monkeypatch.setattr(dense, threshold, 0)
        assert get_factorization_name(measurement.operator) == name
        assert_equal_quality(image, reconstruct_with_each_method(measurement), expected)


@pytest.mark.parametrize("threshold", THRESHOLDS.values())
def test_large_paths_refine_an_unknown_noise_level(gray_crop, monkeypatch, threshold):
    measurement = dmpcs.sense(gray_crop[::2, ::2], matrix=sample_matrix("binary"), noise=0.5)
    monkeypatch.setattr(dense, threshold, 0)
    monkeypatch.setattr(noise_estimation, "refine_noise_std", lambda _, y, *__: 0 * y[:, :1] + 0.25)
    assert dmpcs.reconstruct(replace(measurement, noise=None), "linear").noise == 0.25


def test_ill_conditioned_matrix_is_factorized_in_float64(gray_crop, monkeypatch):
    monkeypatch.setattr(dense, "_MIN_SINGLE_PRECISION_RANK", 0)
    patterns = sample_matrix("gaussian").reshape(-1, 32, 32)
    matrix = scipy.ndimage.gaussian_filter(patterns, (0, 3, 3))
    spec = dmpcs.sense(gray_crop[::2, ::2], matrix=matrix).operator
    assert get_factorization_name(spec) == "DenseGramFactorization"


def test_matrix_free_path_handles_more_patterns_than_pixels(gray_crop, monkeypatch):
    monkeypatch.setattr(dense, "_MAX_FACTORIZED_RANK", 0)
    image, matrix = gray_crop[::4, ::4], sample_matrix("binary", 500, 256)
    measurement = dmpcs.sense(image, matrix=matrix, noise=0.1)
    expected = np.linalg.lstsq(matrix, measurement.y)[0].reshape(16, 16)
    np.testing.assert_allclose(dmpcs.reconstruct(measurement, "inverse").image, expected, atol=2e-3)
    linear = dmpcs.reconstruct(measurement, "linear").image
    assert compute_psnr(image, linear) == pytest.approx(compute_psnr(image, expected), abs=0.5)


@pytest.mark.parametrize("levels", [np.int8([0, 1]), np.float32([-0.03, 0.03])])
def test_binary_matrix_is_stored_with_one_bit_per_entry(gray_crop, tmp_path, levels):
    matrix = levels[sample_matrix("binary", 300, 63 * 63).astype(int)]
    measurement = dmpcs.sense(gray_crop[:63, :63], matrix=matrix)
    measurement.save(path := tmp_path / "y.npz")
    assert path.stat().st_size < matrix.size / 7
    assert dmpcs.load(path).operator == measurement.operator


def test_sparse_path_matches_the_dense_one(gray_crop, monkeypatch):
    image, matrix = gray_crop[::2, ::2], sample_matrix("sparse")
    options = {"matrix": matrix, "layout": "column", "rate": 0.25}
    expected = reconstruct_with_each_method(dmpcs.sense(image, **options))
    monkeypatch.setattr(sensing_matrices, "_MIN_SPARSE_SIZE", 0)
    monkeypatch.setattr(sparse, "_MAX_DENSE_RANK", 0)
    measurement = dmpcs.sense(image, **options | {"matrix": scipy.sparse.coo_matrix(matrix)})
    assert get_factorization_name(measurement.operator) == "PreconditionedGramFactorization"
    assert_equal_quality(image, reconstruct_with_each_method(measurement), expected)


def test_sparse_import_omits_a_missing_row(gray_crop):
    matrix = scipy.sparse.csr_array(sample_matrix("sparse", 2200, 4096))
    y = matrix @ gray_crop.ravel()
    y[7] = np.nan
    measurement = dmpcs.import_readings(y[:2100], (64, 64), matrix=matrix)
    assert measurement.operator.omitted == (7,)
    predicted = dmpcs.build_operator(measurement.operator)(torch.tensor(gray_crop)[None, None])
    np.testing.assert_allclose(predicted[0], measurement.y, atol=1e-3)


@pytest.mark.parametrize("name", ["m.mat", "m.npz"])
def test_sparse_file_over_the_dense_limit_stays_sparse(gray_image, tmp_path, name):
    matrix = scipy.sparse.eye_array(20000, 65536, format="csc")
    scipy.io.savemat(tmp_path / "m.mat", {"A": matrix})
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix)
    dmpcs.sense(gray_image, matrix=tmp_path / name).save(path := tmp_path / "y.npz")
    assert path.stat().st_size < 20 * 20000
    measurement = dmpcs.load(path)
    assert measurement.operator.kind == "matrix"
    np.testing.assert_allclose(measurement.y, gray_image.ravel()[:20000], atol=1e-6)
