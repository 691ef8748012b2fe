from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

RNG = np.random.default_rng(0)
OPERATOR_OPTIONS = [
    {"operator": "hadamard"},
    {"operator": "dct"},
    {"operator": "gaussian", "block": 24},
]


def compute_reconstruction_psnr(image, measurement, method="auto"):
    return compute_psnr(dmpcs.reconstruct(measurement, method).image, image)


@pytest.mark.parametrize("options", [*OPERATOR_OPTIONS, {}], ids=str)
@pytest.mark.parametrize("noise", [0, 0.03])
def test_network_exceeds_tv_which_exceeds_lmmse(gray_crop, options, noise):
    measurement = dmpcs.sense(gray_crop, 0.2, noise=noise, **options)
    linear, tv, network = (
        compute_reconstruction_psnr(gray_crop, measurement, m) for m in ("linear", "tv", "auto")
    )
    assert linear < tv < network - 0.5


@pytest.mark.parametrize("options", OPERATOR_OPTIONS, ids=str)
def test_early_stopping_is_consistent_and_long_runs_are_stable(gray_crop, options):
    measurement = dmpcs.sense(gray_crop, 0.2, **options)
    scores = [
        step.psnr for step in dmpcs.reconstruct(measurement, steps=30, reference=gray_crop).steps
    ]
    short = dmpcs.reconstruct(measurement, steps=3, reference=gray_crop)
    assert short.psnr == pytest.approx(scores[2], abs=1e-3)
    assert scores[7] > scores[0] + 0.3
    assert scores[-1] > scores[11] - 0.15


def test_binary_patterns_match_signed_patterns(gray_crop):
    signed = np.vstack([np.ones(256), RNG.choice([-1, 1], (63, 256))])
    scores = [
        compute_reconstruction_psnr(gray_crop, dmpcs.sense(gray_crop, matrix=m, block=16))
        for m in (signed, signed > 0)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.5)


@pytest.mark.parametrize(
    ("gain", "level", "units"), [(1e-3, 0, 1), (0.02, 0.9, 1e-6), (5e4, 0, 1e6)]
)
def test_psnr_is_invariant_to_mean_contrast_and_matrix_scale(gray_crop, gain, level, units):
    matrix = np.random.default_rng(0).normal(size=(60, 256))
    baseline_psnr = compute_reconstruction_psnr(
        gray_crop, dmpcs.sense(gray_crop, matrix=matrix, block=16)
    )
    scaled = dmpcs.sense(gain * gray_crop + level, matrix=units * matrix, block=16)
    assert compute_psnr(
        (dmpcs.reconstruct(scaled).image - level) / gain, gray_crop
    ) == pytest.approx(baseline_psnr, abs=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (2, 32), (8, 4, 3)])
@pytest.mark.parametrize("options", OPERATOR_OPTIONS, ids=str)
@pytest.mark.parametrize("method", ["dun", "tv", "linear"])
def test_any_size_works_and_full_sampling_recovers_image(shape, options, method):
    for image in (np.full(shape, 0.3), RNG.random(shape)):
        for rate, noise in [(0.2, None), (1, 0)]:
            measurement = replace(dmpcs.sense(image, rate, **options), noise=noise)
            estimate = dmpcs.reconstruct(measurement, method, preset="fast").image
            assert np.sqrt(np.mean((estimate - image) ** 2)) < (0.01 if rate == 1 else 0.6)


@pytest.mark.parametrize("options", [OPERATOR_OPTIONS[0], OPERATOR_OPTIONS[2]], ids=str)
def test_unknown_noise_psnr_drop_is_below_0_8_db(gray_crop, options):
    for noise in (0, 0.15):
        known = dmpcs.sense(gray_crop, 0.3, noise=noise, **options)
        assert (
            compute_reconstruction_psnr(gray_crop, replace(known, noise=None))
            > compute_reconstruction_psnr(gray_crop, known) - 0.8
        )


def test_photon_counts_exceed_inverse_transform_by_4_db(gray_image):
    image, signs = gray_image.reshape(32, 8, 32, 8).mean((1, 3)), scipy.linalg.hadamard(1024)
    counts = np.random.default_rng(0).poisson(
        30 * np.stack([signs > 0, signs < 0], 1) @ image.ravel() + 40
    )
    inverse = (signs @ (counts[:, 0] - counts[:, 1])).reshape(32, 32) / 1024 / 30
    measurement = dmpcs.import_readings(
        counts, (32, 32), operator="hadamard", order="natural", pairs=True
    )
    assert (
        compute_psnr(dmpcs.reconstruct(measurement).image / 30, image)
        > compute_psnr(inverse, image) + 4
    )


def test_overdetermined_system_recovers_image_and_noise(gray_image):
    rng = np.random.default_rng(0)
    image, patterns = gray_image[20:200:12, 60:204:12], rng.random((4000, 15, 12)) < 0.5
    y = 700 * (patterns * image).sum((1, 2)) + rng.normal(9000, 500, 4000)
    result = dmpcs.reconstruct(dmpcs.import_readings(y, (15, 12), matrix=patterns))
    assert result.noise == pytest.approx(500, rel=0.05)
    assert compute_psnr(result.image / 700, image) > 30
