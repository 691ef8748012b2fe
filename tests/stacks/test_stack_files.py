import json
import re
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence
from scipy.io import loadmat

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

WAVELENGTHS = (450.0, 500.5, 550.0, 600.0, 650.0)


@pytest.fixture
def stack(working_directory, gray_crop):
    """A 16x32x5 stack, saved as stack.npy, with wavelengths.txt."""
    stack = np.dstack([gray_crop[::4, index::2][:, :32] * (1 - index / 8) for index in (0, 1) * 3])
    stack = (stack[..., :5] * np.linspace(1, 0.6, 5)).astype(np.float32)
    np.save("stack.npy", stack)
    np.savetxt("wavelengths.txt", WAVELENGTHS)
    return stack


def build_table(image, channel_count, rate):
    """Return the M x C Hadamard measurements of `image` under a smooth spectrum."""
    y = dmpcs.sense(image, rate, operator="hadamard").y
    noise = np.random.default_rng(0).normal(0, 1e-3, (len(y), channel_count))
    return np.outer(y, np.linspace(0.5, 1, channel_count)) + noise


def test_every_output_format_holds_the_same_cube(run_cli, stack):
    run_cli("sense stack.npy --rate 0.5 --wavelengths wavelengths.txt")
    for suffix in ("png", "tif", "mat", "hdr"):
        run_cli(f"reconstruct y.npz --method linear --format {suffix} --force")
    expected = np.load("y.recon.npy")
    assert compute_psnr(expected, stack) > 20

    with tifffile.TiffFile("y.recon.tif") as file:
        np.testing.assert_array_equal(np.moveaxis(file.asarray(), 0, 2), expected)
        assert file.imagej_metadata["slices"] == 5
        assert file.imagej_metadata["Labels"][1] == "500.5 nm"
    variables = loadmat("y.recon.mat")
    np.testing.assert_array_equal(variables["stack"], expected)
    assert tuple(variables["wavelengths"].ravel()) == WAVELENGTHS
    header = Path("y.recon.hdr").read_text()
    assert header.startswith("ENVI\nlines = 16\nsamples = 32\nbands = 5\n")
    assert "wavelength = {\n450.0,\n500.5," in header
    bands = np.fromfile("y.recon.img", "<f4").reshape(5, 16, 32)
    np.testing.assert_array_equal(np.moveaxis(bands, 0, 2), expected)


def test_video_round_trips_through_tiff_and_gif(run_cli, stack):
    for name in ("video.tif", "video.gif"):
        run_cli(
            f"reconstruct stack.npy --rate 1 --channels frames --method linear -o {name} --force"
        )
        measurement = dmpcs.sense(name, 1)
        assert (measurement.channel_type, measurement.shape) == ("frames", stack.shape)
    black, white = json.loads(Path("video.json").read_text())["stretch"].values()
    frames = np.dstack([f.convert("L") for f in ImageSequence.Iterator(Image.open("video.gif"))])
    assert compute_psnr(black + frames / 255 * (white - black), stack) > 45


@pytest.mark.parametrize("page_count", [3, 5])
def test_multipage_tiff_is_sensed_like_its_array(stack, page_count):
    levels = np.rint(stack[..., :page_count] * 65535).astype(np.uint16)
    tifffile.imwrite("pages.tif", np.moveaxis(levels, 2, 0), photometric="minisblack")
    expected = dmpcs.sense(levels, 0.25, channels="bands")
    np.testing.assert_array_equal(dmpcs.sense("pages.tif", 0.25).y, expected.y)


def test_report_embeds_the_result_and_its_wavelengths(run_cli, stack):
    options = "--rate 0.5 --wavelengths wavelengths.txt --method linear --report report.html"
    run_cli(f"reconstruct stack.npy {options}")
    text = re.search(r'application/json">(.*?)</script>', Path("report.html").read_text())[1]
    viewer = json.loads(text)
    assert tuple(viewer["wavelengths"]) == WAVELENGTHS
    layer = viewer["layers"][-1]
    levels = np.frombuffer(b64decode(layer["levels"]), "<u2").reshape(viewer["shape"])
    decoded = np.moveaxis(levels, 0, 2) * layer["steps"] + layer["offsets"]
    np.testing.assert_allclose(decoded, np.load("stack.recon.npy"), atol=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sense stack.npy --rate 0.1 --channels rgb", "5 channels, expected 3"),
        ("sense img.png --rate 0.1 --wavelengths wavelengths.txt", "5 values, expected 1"),
        ("sense stack.npy --rate 0.1 --channels frames --wavelengths wavelengths.txt", "bands"),
        ("sense channels_first.npy --rate 0.1", "move the channel axis"),
        ("sense color.tif --rate 0.1", "expected gray"),
        ("reconstruct stack.npy --rate 0.1 -o out.png", ".mat, .hdr, .gif"),
        ("reconstruct img.png --rate 0.1 -o out.gif", "suffix is '.gif'"),
        ("reconstruct stack.npy --rate 0.1 -o existing.hdr", "existing.img"),
        ("import wavelengths.txt --shape 2x2 --operator dct --frames 2", "multiple of --frames"),
        ("import wavelengths.txt --shape 2x2 --operator dct --frames 5 --channels rgb", "--frames"),
    ],
)
def test_invalid_stack_input_prints_one_line(run_cli_expecting_error, stack, command, message):
    np.save("channels_first.npy", np.zeros((5, 16, 16)))
    tifffile.imwrite("color.tif", np.arange(96, dtype=np.uint8).reshape(2, 4, 4, 3))
    Path("existing.img").touch()
    assert message in run_cli_expecting_error(command)


@pytest.mark.parametrize(
    ("size", "rate", "channel_count"), [(64, 0.25, 4), (32, 0.25, 300), (16, 0.5, 256)]
)
def test_table_imports_in_either_orientation(gray_crop, size, rate, channel_count):
    table = build_table(gray_crop[:size, :size], channel_count, rate)
    for values in (table, table.T):
        measurement = dmpcs.import_readings(values, (size, size), operator="hadamard", check=False)
        assert measurement.shape == (size, size, channel_count)


def test_frames_option_splits_a_stream_of_pairs(gray_crop):
    table = build_table(gray_crop[::4, ::4], 3, 0.5)
    stream = np.concatenate([[0, 0], np.stack([50 + table.T, 50 - table.T], 2).ravel() / 2])
    options = {"operator": "hadamard", "check": False}
    split = dmpcs.import_readings(stream, (16, 16), frames=3, pairs=True, skip=2, **options)
    assert split.channel_type == "frames"
    np.testing.assert_allclose(
        split.y, dmpcs.import_readings(table, (16, 16), **options).y, atol=1e-5
    )


@pytest.mark.parametrize("is_transposed", [False, True])
def test_exported_spectral_patterns_import_with_bands(run_cli, stack, is_transposed):
    run_cli("patterns --shape 16x32 --rate 0.5 -o patterns.npy")
    table = np.tensordot(np.load("patterns.npy"), stack, 2)
    measurement = dmpcs.import_readings(
        table.T if is_transposed else table,
        patterns="patterns.description.npz",
        wavelengths=WAVELENGTHS,
    )
    assert measurement.wavelengths == WAVELENGTHS
    assert compute_psnr(dmpcs.reconstruct(measurement, "linear").image, stack) > 20


def test_imported_colors_are_invariant_to_detector_gains(rgb_image):
    measurement = dmpcs.sense(rgb_image[::4, ::4], 0.25, operator="hadamard")
    measurement, gains = replace(measurement, own_units=True), np.array([1, 0.001, 0.1])
    scaled = replace(measurement, y=(measurement.y.reshape(3, -1) * gains[:, None]).ravel())
    expected, actual = dmpcs.reconstruct([measurement, scaled], preset="fast")
    assert compute_psnr(actual.image / gains, expected.image.clip(0, 1)) > 50
