from itertools import pairwise

import numpy as np
import pytest
import torch
from skimage import data

import dmpcs
from dmpcs.io.weights import load_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.numerics.metrics import compute_psnr
from dmpcs.numerics.transforms import convert_opponent_to_rgb, dct
from dmpcs.operators.channels import keep_channels
from dmpcs.scoring import convert_to_arrays
from dmpcs.solvers.assembly import Snapshot
from dmpcs.solvers.base import run_solvers
from dmpcs.solvers.dmp import DmpSolver

CPU = torch.device("cpu")


def compute_reconstruction_psnr(image, rate=0.1, method="dmp", noise=0.0):
    measurement = dmpcs.sense(image, rate, noise=noise)
    return compute_psnr(dmpcs.reconstruct(measurement, method).image, image)


def assemble_image(runs, merge_channels):
    return convert_to_arrays(Snapshot(runs, merge_channels).compute_estimate().images)[0]


@pytest.mark.parametrize(("rate", "floor"), [(0.01, 23.6), (0.1, 31.9), (0.5, 43.2)])
def test_psnr_floor_with_bundled_weights(gray_image, rate, floor):
    assert compute_reconstruction_psnr(gray_image, rate) > floor


@pytest.mark.parametrize("noise", [0, 0.03])
def test_predicted_noise_matches_measured_noise(gray_image, noise):
    steps = dmpcs.reconstruct(dmpcs.sense(gray_image, noise=noise), reference=gray_image).steps
    measured = [step.sigma_measured for step in steps]
    assert [step.sigma_predicted for step in steps] == pytest.approx(measured, rel=0.08)
    assert measured[-1] < 0.7 * measured[0]


@pytest.mark.parametrize(
    ("rate", "component_count", "seed"), [(0.01, 3, 0), (0.01, 3, 1), (0.01, 3, 2), (0.02, 1, 0)]
)
def test_channels_with_few_measurements_do_not_diverge(rgb_image, rate, component_count, seed):
    measurement = dmpcs.sense(rgb_image, rate, seed)
    assert len(measurement.operator.components) == component_count
    steps = dmpcs.reconstruct(measurement, steps=40).steps
    assert max(step.sigma_predicted for step in steps) < 1.01 * steps[0].sigma_predicted


def test_psnr_drops_without_onsager_term(gray_crop, monkeypatch):
    baseline_psnr = compute_reconstruction_psnr(gray_crop, 0.25)
    monkeypatch.setattr(
        "dmpcs.solvers.oamp.apply_onsager_correction",
        lambda denoised, denoiser_input, divergence: denoised,
    )
    assert compute_reconstruction_psnr(gray_crop, 0.25) < baseline_psnr - 1


def test_the_residual_never_rises(rgb_image):
    steps = dmpcs.reconstruct(dmpcs.sense(rgb_image), steps=20).steps
    assert len(steps) == 20
    assert all(b.residual <= a.residual * (1 + 1e-5) for a, b in pairwise(steps))


@pytest.mark.parametrize("fault", [float("nan"), float("inf"), 1e3, 1e30])
def test_faulty_denoiser_output_is_excluded_from_result(gray_crop, build_problems, fault):
    prior, calls = load_weights(BUNDLED_WEIGHTS["gray"], CPU).model, iter(range(10))

    def denoise_with_fault(noisy, noise_spectrum, guide):
        return prior(noisy, noise_spectrum) + (fault if next(calls) >= 6 else 0)

    problems = build_problems(dmpcs.sense(gray_crop, 0.25))
    iterations = run_solvers([DmpSolver(denoise_with_fault, 10)], problems, 0)
    scores = [compute_psnr(assemble_image(runs, keep_channels), gray_crop) for runs in iterations]
    assert scores[-1] > scores[5] - 0.1


@pytest.mark.parametrize("method", ["dmp", "dun"])
@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_result_reproduces_noiseless_measurements(gray_crop, rate, method):
    measurement = dmpcs.sense(gray_crop, rate)
    remeasured = dmpcs.sense(dmpcs.reconstruct(measurement, method).image, rate)
    np.testing.assert_allclose(remeasured.y, measurement.y, atol=1e-4)


@pytest.mark.parametrize("method", ["dmp", "dun"])
def test_final_projection_adds_no_high_frequency_noise(gray_image, method):
    result = dmpcs.reconstruct(dmpcs.sense(gray_image, 0.01), method).image
    finest = dct(torch.tensor(np.stack([result, gray_image])))[:, len(gray_image) * 3 // 4 :]
    assert finest[0].norm() < 0.1 * finest[1].norm()


@pytest.mark.parametrize(("gain", "level"), [(1 / 16, 0), (0.01, 0.9), (1e-20, 0), (5e4, 0)])
def test_psnr_is_invariant_to_mean_and_contrast(gray_crop, gain, level):
    estimate = dmpcs.reconstruct(dmpcs.sense(gray_crop * gain + level, 0.25)).image
    assert compute_psnr((estimate - level) / gain, gray_crop) == pytest.approx(
        compute_reconstruction_psnr(gray_crop, 0.25), abs=0.05
    )


@pytest.mark.parametrize(("rate", "noise"), [(0.1, 0.01), (0.25, 0.1), (1, 0.1)])
def test_psnr_exceeds_lmmse_under_noise(gray_crop, rate, noise):
    assert (
        compute_reconstruction_psnr(gray_crop, rate, noise=noise)
        > compute_reconstruction_psnr(gray_crop, rate, "linear", noise) + 1
    )


@pytest.mark.parametrize("load_image", [data.text, data.moon, data.grass, data.checkerboard])
def test_psnr_is_not_below_lmmse_out_of_distribution(load_image):
    image = load_image()[:128, :128] / 255
    assert (
        compute_reconstruction_psnr(image)
        > compute_reconstruction_psnr(image, method="linear") - 0.05
    )


def test_color_psnr_exceeds_independent_rgb_sensing(rgb_image):
    channels = [dmpcs.reconstruct(dmpcs.sense(rgb_image[..., c])).image for c in range(3)]
    assert compute_reconstruction_psnr(rgb_image) > compute_psnr(np.dstack(channels), rgb_image) + 2


@pytest.mark.parametrize("min_joint_count", [np.inf, 0])
def test_luma_guide_lowers_chroma_error(build_problems, monkeypatch, min_joint_count):
    monkeypatch.setattr(
        "dmpcs.operators.spectral_design.MIN_JOINT_MEASUREMENT_COUNT", min_joint_count
    )
    cat = data.chelsea()[50:250, 100:300] / 255
    measurement, gray = dmpcs.sense(cat), load_weights(BUNDLED_WEIGHTS["gray"], CPU).model
    problems = build_problems(measurement)
    solver = DmpSolver(
        gray, 10, chroma_denoiser=lambda noisy, spectrum, guide: gray(noisy, spectrum)
    )
    *_, runs = run_solvers([solver] * len(problems), problems, 0)
    guided_error, unguided_error = (
        np.mean(((estimate - cat) @ [1, 0, -1]) ** 2)
        for estimate in (
            dmpcs.reconstruct(measurement).image,
            assemble_image(runs, convert_opponent_to_rgb),
        )
    )
    assert guided_error < 0.9 * unguided_error


def test_isoluminant_image_exceeds_lmmse(gray_crop):
    image = np.dstack([gray_crop, np.full_like(gray_crop, 0.5), 1 - gray_crop])
    assert (
        compute_reconstruction_psnr(image, 0.3)
        > compute_reconstruction_psnr(image, 0.3, "linear") + 0.5
    )


def test_tiling_changes_psnr_by_under_0_02_db(gray_image, monkeypatch):
    untiled_psnr = compute_reconstruction_psnr(gray_image)
    monkeypatch.setattr("dmpcs.models.tiling._MAX_TILE_SIZE", 128)
    assert 0 < abs(compute_reconstruction_psnr(gray_image) - untiled_psnr) < 0.02
