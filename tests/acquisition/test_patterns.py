import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dmpcs
from dmpcs.numerics.metrics import compute_psnr


def load_patterns(size):
    files = sorted(Path("patterns").glob("*.[pb][nm][gp]"))
    mirrors = (Image.open(path).convert("F") for path in files)
    return np.stack([image.reduce(image.width // size) for image in mirrors]) / 255


@pytest.mark.parametrize(
    ("options", "max_drop"),
    [
        ("--gray", 0.7),
        ("--gray --bits 1", 1.3),
        ("--operator hadamard --order cake --bits 1", 0.5),
    ],
)
def test_png_round_trip_psnr_drop_is_small(run_cli, gray_crop, options, max_drop):
    image = gray_crop[::2, ::2]
    np.save("image.npy", image)
    run_cli(f"patterns --shape 32x32 --rate 0.15 {options}")
    np.savetxt(
        "counts.csv",
        np.random.default_rng(0).normal(80 * (load_patterns(32) * image).sum((1, 2)) + 500, 4),
    )
    run_cli("import counts.csv --patterns patterns/description.npz")
    run_cli("reconstruct y.npz -o real.npy")
    operator_options = re.split("--gray|--phases|--bits", options)[0]
    run_cli(f"reconstruct image.npy --rate 0.15 {operator_options} -o ideal.npy")
    assert (
        compute_psnr(np.load("real.npy") / 80, image)
        > compute_psnr(np.load("ideal.npy"), image) - max_drop
    )


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--operator hadamard",
        "--operator dct",
        "--operator gaussian --seed 4",
        "--matrix m.npy",
        "--operator fourier",
        "--operator mask",
    ],
)
def test_exported_array_reproduces_sensed_measurements(run_cli, gray_crop, options):
    np.save("m.npy", np.random.default_rng(0).random((300, 4096), np.float32))
    run_cli(f"patterns --shape 64x64 --rate 0.05 {options} -o p.npy")
    run_cli(f"sense img.png --rate 0.05 {options}")
    values = (np.load("p.npy") * gray_crop).sum((1, 2))
    imported = dmpcs.import_readings(values, patterns="p.description.npz")
    np.testing.assert_allclose(imported.y, dmpcs.load("y.npz").y, atol=1e-3)


def test_nonnegative_patterns_are_exported_without_pairs(run_cli):
    mirrors = np.random.default_rng(0).random((12, 4, 4)) < 0.5
    np.save("m.npy", mirrors)
    run_cli("patterns --shape 8x8 --matrix m.npy --block 4")
    np.testing.assert_array_equal(load_patterns(4), mirrors)


def test_output_directory_is_written_atomically_and_never_replaced(
    run_cli, run_cli_expecting_error, monkeypatch, working_directory
):
    run_cli("patterns --shape 8x8")
    assert "choose a new directory" in run_cli_expecting_error("patterns --shape 8x8 --force")

    assert "--zoom 4" in run_cli_expecting_error(
        "patterns --shape 8x8 --gray --bits 1 --zoom 2 -o other"
    )

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", raise_disk_full)
    assert "No space" in run_cli_expecting_error("patterns --shape 8x8 -o other")
    assert sorted(path.name for path in working_directory.iterdir()) == ["img.png", "patterns"]


def test_spectral_patterns_reject_a_delay_and_predict_a_missing_value(run_cli, gray_crop):
    run_cli("patterns --shape 32x32 --rate 0.2 --gray")
    y = (load_patterns(32) * gray_crop[::2, ::2]).sum((1, 2))
    options = {"patterns": "patterns/description.npz"}
    for delay in (1, 2):
        with pytest.raises(dmpcs.DmpcsError, match=f"--skip {delay}"):
            dmpcs.import_readings(np.r_[np.zeros(delay), y[:-delay]], **options)
    with pytest.raises(dmpcs.DmpcsError, match="expected 410"):
        dmpcs.import_readings(y[:-20], **options)
    expected = dmpcs.import_readings(y, **options).y
    y[300] = np.nan
    measurement = dmpcs.import_readings(y, **options)
    assert measurement.corrections == ("predicted 1 missing measurement at index 150",)
    np.testing.assert_allclose(measurement.y, expected, atol=0.1)


def test_binary_spectral_patterns_match_hadamard_under_detector_noise(run_cli, gray_crop):
    image, psnrs = gray_crop[::2, ::2], []
    for operator in ("spectral", "hadamard"):
        run_cli(f"patterns --shape 32x32 --rate 0.25 --operator {operator}")
        patterns = load_patterns(32)
        assert (patterns[::2] + patterns[1::2] == 1).all()
        values = np.random.default_rng(0).normal((patterns * image).sum((1, 2)), 0.3)
        measurement = dmpcs.import_readings(values, patterns="patterns/description.npz")
        psnrs.append(compute_psnr(image, dmpcs.reconstruct(measurement).image))
        Path("patterns").rename(operator)
    assert psnrs[0] > psnrs[1]


@pytest.mark.parametrize(
    ("options", "max_error"), [("", 0.003), ("--phases 3 --bits 1 --zoom 4 --format bmp", 0.02)]
)
def test_fourier_sinusoids_round_trip(run_cli, gray_crop, options, max_error):
    image = gray_crop[::2, ::2]
    run_cli(f"patterns --shape 32x32 --rate 0.2 --operator fourier --order spiral {options}")
    values = (load_patterns(32) * image).sum((1, 2))
    measurement = dmpcs.import_readings(values, patterns="patterns/description.npz")
    expected = dmpcs.sense(image, 0.2, operator="fourier", order="spiral")
    assert np.std(measurement.y - expected.y) < max_error


def test_canvas_centers_the_largest_zoom_in_a_one_bit_bmp(run_cli):
    run_cli("patterns --shape 8x4 --operator hadamard --canvas 50x30 --format bmp")
    expected = np.zeros((30, 50), bool)
    expected[3:27, 19:31] = True
    with Image.open("patterns/1a-positive.bmp") as image:
        assert (image.format, image.mode) == ("BMP", "1")
        np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--canvas 20x10 --zoom 2", "expected at least 16x16"),
        ("--canvas wide", "width x height"),
        ("--canvas 20x20 -o p.npy", "require image files"),
        ("--phases 3", "requires --operator fourier"),
        ("--operator dct --gray", "requires --operator spectral"),
    ],
)
def test_invalid_export_options_are_rejected(run_cli_expecting_error, options, message):
    assert message in run_cli_expecting_error(f"patterns --shape 8x8 {options}")


def test_version_1_description_imports(gray_crop):
    path = Path(__file__).parents[1] / "data" / "patterns-version1.npz"
    image = gray_crop[::4, ::4]
    expected = dmpcs.sense(image, 0.25, seed=3)
    rows = dmpcs.build_operator(expected.operator).compute_patterns(torch.arange(64)).numpy()
    pairs = np.stack([rows, -rows], 1).clip(0) / np.abs(rows).max()
    measurement = dmpcs.import_readings((pairs * image).sum((2, 3)).ravel(), patterns=path)
    assert measurement.operator == expected.operator
    np.testing.assert_allclose(measurement.y, expected.y, atol=1e-4)
