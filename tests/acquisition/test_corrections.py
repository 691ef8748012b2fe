import json
from pathlib import Path

import numpy as np
import pytest

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

HADAMARD = {"shape": (64, 64), "operator": "hadamard"}


def compute_reconstruction_psnr(measurement, reference):
    return dmpcs.reconstruct(measurement, preset="fast", reference=reference).psnr


@pytest.mark.parametrize("gain", [1e-4, 5e4])
def test_offset_is_subtracted(gray_crop, hadamard_y, oblong_image, binary_patterns, gain):
    measurement = dmpcs.import_readings(gain * (hadamard_y + hadamard_y[0]) / 2, **HADAMARD)
    assert (
        compute_psnr(2 * dmpcs.reconstruct(measurement, preset="fast").image / gain, gray_crop) > 26
    )
    y = gain * (binary_patterns @ oblong_image.ravel() + 5000)
    image = dmpcs.reconstruct(
        dmpcs.import_readings(y, (32, 48), matrix=binary_patterns), preset="fast"
    ).image
    assert compute_psnr(image / gain, oblong_image) > 23


@pytest.mark.parametrize("camera", ["hadamard", "random"])
def test_psnr_drop_under_drift_is_below_1_db(
    gray_crop, hadamard_y, oblong_image, binary_patterns, camera
):
    y, image, options = (hadamard_y + hadamard_y[0]) / 2, gray_crop, HADAMARD
    if camera == "random":
        y, image = binary_patterns @ oblong_image.ravel(), oblong_image
        options = {"shape": image.shape, "matrix": binary_patterns}
    drifting = y * (1 + 0.015 * np.sin(np.linspace(0, 5, len(y))))
    steady, corrected, unchecked = (
        dmpcs.import_readings(values, **options, noise=0.02, check=check)
        for values, check in ((y, True), (drifting, True), (drifting, False))
    )
    assert "drift" not in " ".join(steady.corrections + unchecked.corrections)
    assert "gain drift of 3" in corrected.corrections[0]
    expected_psnr = compute_reconstruction_psnr(steady, image)
    assert compute_reconstruction_psnr(corrected, image) > expected_psnr - 1
    assert compute_reconstruction_psnr(unchecked, image) < expected_psnr - 5


def test_pair_sums_reveal_drift_and_outliers(hadamard_y):
    pairs = np.stack([hadamard_y[0] + hadamard_y, hadamard_y[0] - hadamard_y], 1) / 2
    pairs *= np.linspace(1, 1.03, 1000)[:, None]
    pairs[40, 0] *= 1.2
    pairs[700, 1] = 0
    measurement = dmpcs.import_readings(pairs, **HADAMARD, pairs=True)
    assert measurement.operator.omitted == (40, 700)
    np.testing.assert_allclose(64 * measurement.y, np.delete(hadamard_y, [40, 700]), atol=0.05)


def test_outliers_and_drift_are_corrected_together(oblong_image, binary_patterns, add_noise):
    y = add_noise(binary_patterns @ oblong_image.ravel()) * np.linspace(1, 1.02, 500)
    y[[3, 250, 251, 400]] *= 0, 1.2, 0.97, 30
    measurement = dmpcs.import_readings(y, (32, 48), matrix=binary_patterns)
    assert measurement.operator.omitted == (3, 250, 251, 400)
    assert "gain drift" in measurement.corrections[1]


def test_saturated_values_are_omitted(oblong_image, binary_patterns):
    y = binary_patterns @ oblong_image.ravel()
    limit = np.quantile(y, 0.97)
    measurement = dmpcs.import_readings(y.clip(max=limit), (32, 48), matrix=binary_patterns)
    assert measurement.operator.omitted == tuple(np.flatnonzero(y >= limit))


def test_saturated_bands_are_predicted_from_the_others(hadamard_y):
    cube = (
        (hadamard_y + hadamard_y[0])[:, None]
        * np.array([8, 10, 12, 14, 16, 32])
        * 1900
        / hadamard_y[0]
    )
    assert 0 < (cube > 65535).sum() < 600
    measurement = dmpcs.import_readings(cube.clip(max=65535), **HADAMARD)
    bands = measurement.y.reshape(6, -1)
    np.testing.assert_allclose(bands[5], 4 * bands[0], atol=1e-2)


def test_corrections_are_reported_and_raw_values_are_kept(run_cli, hadamard_y):
    y = hadamard_y.copy()
    y[[60, 700]] = np.nan, 900
    Path("run.csv").write_text("\n".join("" if np.isnan(v) else repr(float(v)) for v in y))
    expected = "omitted 1 missing measurement at index 60; omitted 1 outlier at index 700"
    assert expected in run_cli("import run.csv --shape 64x64 --operator hadamard --noise 0")
    assert expected in run_cli("info y.npz")
    run_cli("reconstruct y.npz --preset fast --report report.html")
    assert expected == "; ".join(json.loads(Path("y.recon.json").read_text())["corrections"])
    assert expected in Path("report.html").read_text("utf-8")
    measurement = dmpcs.load("y.npz")
    np.testing.assert_array_equal(measurement.raw.ravel(), y)
    np.testing.assert_allclose(64 * measurement.y, np.delete(y, [60, 700]), atol=1e-3)
    assert dmpcs.import_readings(y, **HADAMARD, check=False).operator.omitted == (60,)


def test_line_image_imports_in_linear_memory():
    line = np.sin(np.linspace(0, 9, 65536))[None] ** 2
    y = dmpcs.sense(line, 0.01, noise=1e-3, operator="hadamard").y
    assert dmpcs.import_readings(y, (1, 65536), operator="hadamard", check=False).rate < 0.011


def test_stored_version_4_file_opens_whole():
    """Zigzag Hadamard pairs of a 16x16 ramp with a white of 1000, and NaN as raw value 18."""
    measurement = dmpcs.load(Path(__file__).parents[1] / "data" / "version4.npz")
    assert (measurement.noise, measurement.own_units, measurement.channel_type) == (2, True, "gray")
    assert measurement.noise_scale == pytest.approx(2**0.5 / 16)
    assert measurement.operator.omitted == (9,)
    assert measurement.corrections == ("omitted 1 missing measurement at index 9",)
    assert np.flatnonzero(np.isnan(measurement.raw)).tolist() == [18]
    image = dmpcs.reconstruct(measurement, preset="fast").image / 1000
    assert compute_psnr(image, np.mgrid[:16, :16].sum(0) / 30) > 35


def test_overload_code_and_dropout_of_the_all_on_pattern_are_omitted(hadamard_y):
    y = (hadamard_y + hadamard_y[0]) / 2
    y[[0, 500]] = 0, 9.9e37
    assert dmpcs.import_readings(y, **HADAMARD).operator.omitted == (0, 500)


def test_outlier_below_the_coefficients_of_a_target_is_omitted(add_noise):
    square = np.pad(np.ones((32, 32)), 16)
    y = add_noise(dmpcs.sense(square, 0.25, operator="dct").y)
    y[680] += 0.1 * y[0]
    assert dmpcs.import_readings(y, (64, 64), operator="dct").operator.omitted == (680,)


def test_ramp_without_its_first_measurement_keeps_its_coefficients(add_noise):
    y = dmpcs.sense(np.mgrid[:64, :64][1] / 64, 0.25, operator="hadamard").y
    assert dmpcs.import_readings(add_noise(y, 0.003)[1:], **HADAMARD).operator.omitted == (0,)


def test_ramp_under_spectral_patterns_keeps_its_coefficients(run_cli):
    run_cli("patterns --shape 32x32 --rate 0.25 -o p.npy")
    y = (np.load("p.npy") * np.arange(32) / 32).sum((1, 2))
    for seed in range(3):
        noisy = np.random.default_rng(seed).normal(y, 0.003 * y[1:].std())
        assert not dmpcs.import_readings(noisy, patterns="p.description.npz").corrections


@pytest.mark.parametrize(
    ("operator", "period", "is_checkerboard"),
    [("hadamard", 4, False), ("hadamard", 8, False), ("dct", 4, True), ("dct", 5, True)],
)
def test_full_contrast_grating_keeps_its_coefficients(operator, period, is_checkerboard):
    row, column = np.mgrid[:64, :64] // period
    y = dmpcs.sense((column + is_checkerboard * row) % 2.0, 0.25, operator=operator, noise=0.002).y
    assert not dmpcs.import_readings(y, (64, 64), operator=operator).operator.omitted
