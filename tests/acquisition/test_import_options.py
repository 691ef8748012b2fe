import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

HADAMARD = {"shape": (64, 64), "operator": "hadamard"}


def test_logger_file_reconstructs_in_detector_units(run_cli, gray_crop, build_hadamard_matrix):
    signs = build_hadamard_matrix("cake")
    frames = 5e4 * np.stack([signs > 0, signs < 0], 1).reshape(2000, -1) @ gray_crop.ravel() + 300
    lines = [f"{n};{v:.1f}".replace(".", ",") for n, v in enumerate([frames[0], *frames])]
    Path("log.csv").write_text("\r\n".join(["Frame;Counts", *lines]), "utf-8-sig")
    run_cli("import log.csv --shape 64x64 --operator hadamard --order cake --pairs --skip 1")
    run_cli("reconstruct y.npz -o out.npy")
    assert compute_psnr(np.load("out.npy") / 5e4, gray_crop) > 26
    assert "stretched from" in run_cli("reconstruct y.npz --reference img.png")
    report = json.loads(Path("y.recon.json").read_text())
    black, white = report["stretch"].values()
    image = (black + np.asarray(Image.open("y.recon.png")) / 255 * (white - black)) / 5e4
    assert compute_psnr(image, gray_crop) == pytest.approx(report["psnr"], abs=0.2)


def test_all_block_layouts_give_the_same_measurement(oblong_image):
    matrix = np.random.default_rng(0).normal(size=(80, 256))
    y = dmpcs.sense(oblong_image, matrix=matrix[:70], block=16).y.reshape(6, 70)
    paired = np.stack([9 + y / 2, 9 - y / 2], 2)
    layouts = [
        (y, {}),
        (y.T, {}),
        (np.r_[0, 0, y.ravel()], {"skip": 2}),
        (4 - y, {"dark": 4, "invert": True}),
        *((values, {"pairs": True}) for values in (paired, paired.ravel(), paired.reshape(-1, 2))),
    ]
    for values, options in layouts:
        measurement = dmpcs.import_readings(values, (32, 48), matrix=matrix, block=16, **options)
        np.testing.assert_allclose(measurement.y, y.ravel(), atol=1e-4)


def test_channels_are_reconstructed_as_a_stack(
    run_cli, run_cli_expecting_error, gray_crop, build_hadamard_matrix
):
    bands = np.dstack([gray_crop, 1 - gray_crop, gray_crop.T, 100 * gray_crop[::-1]])
    np.save("bands.npy", build_hadamard_matrix(row_count=1024) @ bands.reshape(-1, 4))
    assert "4 bands" in run_cli("import bands.npy --shape 64x64 --operator hadamard --noise 0")
    assert "expected one of .npy" in run_cli_expecting_error("reconstruct y.npz -o out.png")
    run_cli("reconstruct y.npz --preset fast")
    run_cli("reconstruct y.npz --preset fast -o out.tif")
    stack, gains = np.load("y.recon.npy"), [1, 1, 1, 100]
    assert compute_psnr(stack / gains, bands / gains) > 26
    np.testing.assert_array_equal(tifffile.imread("out.tif"), np.moveaxis(stack, 2, 0))


def test_channel_axis_is_recognized_when_it_is_the_longer_one(hadamard_y):
    table = hadamard_y[:256, None] * np.linspace(0.5, 1, 300)
    for values in (table, table.T):
        measurement = dmpcs.import_readings(values, **HADAMARD, check=False)
        np.testing.assert_allclose(64 * measurement.y, table.T.ravel(), atol=1e-2)


def test_folded_channel_is_rejected(gray_crop, build_hadamard_matrix):
    y = build_hadamard_matrix(row_count=1024, shape=(32, 32)) @ gray_crop[::2, ::2].ravel()
    for table in (y.reshape(32, 32), y.reshape(4, 256), y.reshape(256, 4)):
        with pytest.raises(dmpcs.DmpcsError, match="folded"):
            dmpcs.import_readings(table, (32, 32), operator="hadamard")


def test_raw_stream_is_averaged_over_window_and_repeats(run_cli, hadamard_y):
    samples = np.zeros((2, 1000, 5)) + hadamard_y[:, None]
    samples[..., [0, 4]] = 9e3  # The mirrors are settling.
    samples[:, :, 1:4] += [[[3, -1, 1]], [[-1, -1, -1]]]
    samples.astype(">f4").tofile("run.dat")
    run_cli(
        "import run.dat --shape 64x64 --operator hadamard --dtype >f4 --samples 5 --window 1:4"
        " --repeats 2 --rate 10%"
    )
    np.testing.assert_allclose(64 * dmpcs.load("y.npz").y, hadamard_y[:410], atol=1e-3)
    measurement = dmpcs.import_readings(
        samples, **HADAMARD, samples=5, window=(1, 4), repeats=2, check=False
    )
    np.testing.assert_allclose(64 * measurement.y, hadamard_y, atol=1e-3)


@pytest.mark.parametrize("pattern_axis", [0, 2])
def test_shape_is_taken_from_a_stack_of_patterns(pattern_axis):
    stack = np.random.default_rng(0).random((20, 4, 6))
    matrix = np.moveaxis(stack, 0, pattern_axis)
    assert dmpcs.import_readings(stack.sum((1, 2)), matrix=matrix).shape == (4, 6)


def test_batch_continues_after_a_bad_file(run_cli, capsys):
    Path("runs").mkdir()
    np.save("runs/patterns.npy", np.random.default_rng(0).random((20, 4, 4)))
    np.savetxt("runs/a.csv", np.cos(np.arange(20)))
    np.savetxt("runs/b.csv", np.cos(np.arange(30)))
    command = "import runs --matrix runs/patterns.npy -o out"
    with pytest.raises(AssertionError, match="1 written, 0 skipped, 1 failed"):
        run_cli(command)
    np.savetxt("runs/b.csv", np.sin(np.arange(20)))
    assert "1 written, 1 skipped" in run_cli(f"{command} --skip-existing")
    np.testing.assert_allclose(dmpcs.load("out/b.npz").y, np.sin(np.arange(20)), atol=1e-6)


def test_noise_has_the_units_of_the_input(run_cli, hadamard_y):
    pairs = np.stack([hadamard_y[0] + hadamard_y, hadamard_y[0] - hadamard_y], 1) / 2
    np.save("pairs.npy", np.random.default_rng(0).normal(pairs, 5))
    run_cli("import pairs.npy --shape 64x64 --operator hadamard --pairs --noise 5")
    assert "noise: 5\n" in run_cli("info y.npz")
    stated = dmpcs.load("y.npz")
    assert stated.noise * stated.noise_scale == pytest.approx(5 * 2**0.5 / 64)
    assert dmpcs.reconstruct(stated, preset="fast").noise == pytest.approx(5)
    estimated = dmpcs.reconstruct(dataclasses.replace(stated, noise=None), preset="fast")
    assert 2.5 < estimated.noise < 8
    reused = dmpcs.reconstruct(dataclasses.replace(stated, noise=estimated.noise), preset="fast")
    np.testing.assert_allclose(reused.image, estimated.image, atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shape 8x8", "patterns are not specified"),
        ("--operator dct", "--shape is missing"),
        ("--shape 8 --operator dct", "rows x columns"),
        ("--shape 5x5 --operator dct", "31 measurements, expected at most 25"),
        ("--shape 8x8 --operator dct --pairs", "an even number"),
        ("--shape 8x8 --operator dct --block 4", "a multiple of 4 blocks"),
        ("--shape 8x8 --operator dct --skip 31", "no measurements"),
        ("--shape 8x8 --operator dct --rate 0.5", "needs 32 values"),
        ("--shape 8x8 --operator dct --samples 2", "a multiple of --samples 2"),
        ("--shape 8x8 --operator dct --repeats 2", "a multiple of --repeats 2"),
        ("--shape 8x8 --operator dct --samples 31 --window 3:40", "B <= 31"),
        ("--shape 8x8 --operator dct --window 3", "start:stop"),
        ("--shape 8x8 --operator dct --dtype text", "a real type"),
        ("--shape 99999x99999 --operator dct", "limit"),
        ("--shape 8x8 --operator dct -o y.npy --force", "is an input"),
        ("--patterns y.npy", "y.npy"),
    ],
)
def test_invalid_arguments_print_single_line_error(run_cli_expecting_error, options, message):
    np.save("y.npy", np.arange(31.0))
    assert message in run_cli_expecting_error(f"import y.npy {options}")
