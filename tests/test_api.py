import numpy as np
import pytest
import torch

import dmpcs


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (1, 50), (37, 2, 3), (31, 43), (5, 1100)])
@pytest.mark.parametrize("method", ["dmp", "dun", "linear"])
def test_any_size_and_rate_works_and_rate_one_is_lossless(shape, method):
    image = np.random.default_rng(0).random(shape)
    for rate, noise in [(1e-6, 0), (0.1, 0), (0.5, 0.1), (0.999, 0), (1, 0.1), (1, 0)]:
        estimate = dmpcs.reconstruct(dmpcs.sense(image, rate, noise=noise), method).image
        assert estimate.shape == shape
        assert np.sqrt(np.mean((estimate - image) ** 2)) < 0.6
    np.testing.assert_allclose(estimate, image, atol=1e-6)


@pytest.mark.parametrize("level", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("shape", [(40, 40), (40, 40, 3)])
def test_constant_image_is_recovered_exactly(shape, level):
    image = dmpcs.reconstruct(dmpcs.sense(np.full(shape, level))).image
    np.testing.assert_allclose(image, level, atol=1e-6)


def test_arrays_tensors_and_paths_give_same_measurements(gray_crop, working_directory):
    uint8_image = np.rint(gray_crop * 255).astype(np.uint8)
    uint16_image = uint8_image.astype(np.uint16) * 257
    for source in (
        uint8_image,
        uint16_image,
        gray_crop[..., None],
        torch.tensor(gray_crop),
        "img.png",
    ):
        np.testing.assert_allclose(dmpcs.sense(source).y, dmpcs.sense(gray_crop).y, atol=1e-6)


def test_job_over_the_memory_limit_is_rejected_before_it_starts(gray_crop, monkeypatch):
    measurement = dmpcs.sense(gray_crop)
    monkeypatch.setattr("dmpcs.runtime.memory.get_total_memory", lambda device: 400_000)
    assert dmpcs.reconstruct(measurement, "linear").image.shape == gray_crop.shape
    monkeypatch.setattr("dmpcs.batching.get_shared_operator", None)
    with pytest.raises(dmpcs.DmpcsError, match=r"64x64 gray needs about .* GB, but device"):
        dmpcs.reconstruct(measurement)
    with pytest.raises(dmpcs.DmpcsError, match="128x128 gray needs about"):
        dmpcs.sense(np.zeros((128, 128)))


def test_bfloat16_tensor_is_accepted(gray_crop):
    tensor = torch.tensor(gray_crop).bfloat16().requires_grad_()
    np.testing.assert_array_equal(dmpcs.sense(tensor).y, dmpcs.sense(tensor.float()).y)


def test_list_returns_results_in_order_and_factorizes_equal_matrices_once(gray_crop, monkeypatch):
    matrix, images = np.random.default_rng(0).normal(size=(40, 64)), [gray_crop, 1 - gray_crop]
    first, last = (dmpcs.sense(image, matrix=matrix.copy(), block=8) for image in images)
    measurements, calls, eigh = [first, dmpcs.sense(gray_crop), last], [], torch.linalg.eigh
    expected = [
        dmpcs.reconstruct(measurement, "linear").image for measurement in measurements[::-1]
    ]
    dmpcs.reconstruct(measurements[1], "linear")  # This evicts the matrix from the cache.
    monkeypatch.setattr(torch.linalg, "eigh", lambda gram: calls.append(gram) or eigh(gram))
    results = dmpcs.reconstruct(measurements, "linear", reference=[gray_crop, None, images[1]])
    assert len(calls) == 1
    assert [result.psnr is None for result in results] == [False, True, False]
    np.testing.assert_array_equal([result.image for result in results], expected[::-1])
    assert dmpcs.reconstruct([]) == []


def test_the_reference_does_not_change_the_result(gray_crop, working_directory):
    dmpcs.sense(gray_crop).save("y.npz")
    scored = dmpcs.reconstruct("y.npz", reference=gray_crop)
    np.testing.assert_array_equal(scored.image, dmpcs.reconstruct(dmpcs.load("y.npz")).image)
    assert scored.psnr == scored.steps[-1].psnr


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros(9), "shape"),
        (np.zeros((0, 4)), "shape"),
        (np.zeros((3, 8, 8)), "shape"),
        (np.zeros((8, 8), np.int64), "full scale is undefined"),
        (np.zeros((8, 8), complex), "full scale is undefined"),
        (np.full((8, 8), np.nan), "NaN"),
        (np.broadcast_to(0.0, (9000, 9000)), "limit"),
    ],
)
def test_invalid_arrays_are_rejected(image, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        dmpcs.sense(image)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "method is 'magic'"),
        ({"preset": "slow"}, "preset is 'slow'"),
        ({"steps": 0}, "1 or more"),
        ({"device": "tpu"}, "device is 'tpu'"),
        ({"method": "linear", "steps": 3}, "accepts no steps"),
        ({"noise": 0.1}, "without operator"),
    ],
)
def test_invalid_options_are_rejected(gray_crop, options, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        dmpcs.reconstruct(dmpcs.sense(gray_crop), **options)
