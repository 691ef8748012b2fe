import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import dmpcs


@pytest.fixture
def measurement(working_directory, gray_crop):
    measurement = dmpcs.sense(gray_crop[:32, :32], 0.25, operator="hadamard")
    measurement.save("y.npz")
    return measurement


def test_std_is_written_as_floats_and_shown_in_the_report(run_cli, measurement):
    run_cli("reconstruct y.npz --preset fast --uncertainty std.tif --report report.html")
    expected = dmpcs.reconstruct(measurement, preset="fast", uncertainty=True)
    np.testing.assert_array_equal(tifffile.imread("std.tif"), expected.std)
    assert json.loads(Path("y.recon.json").read_text())["estimated_psnr"] == expected.estimated_psnr
    assert "Uncertainty (standard deviation): white is" in Path("report.html").read_text("utf-8")


def test_stack_std_is_written_and_shown_in_the_viewer(run_cli, rgb_image):
    dmpcs.sense(rgb_image[:16, :24], 0.5, channels="bands").save("y.npz")
    run_cli("reconstruct y.npz --preset fast --uncertainty std.npy --report report.html")
    assert np.load("std.npy").shape == (16, 24, 3)
    assert Path("report.html").read_text("utf-8").count("<canvas") == 3


def test_batch_writes_a_directory_and_completes_missing_files(run_cli, measurement):
    Path("in/sub").mkdir(parents=True)
    Path("y.npz").rename("in/sub/y.npz")
    run_cli("reconstruct in -o out --preset fast")
    command = "reconstruct in -o out --preset fast --uncertainty std --skip-existing"
    assert "1 written" in run_cli(command)
    assert np.load("std/sub/y.std.recon.npy").shape == (32, 32)
    assert "1 skipped" in run_cli(command)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("y.npz --uncertainty std.png", "expected a floating-point format"),
        ("y.npz --uncertainty out.npy -o out.npy", "the path of two outputs"),
        ("y.npz --uncertainty old.npy", "already exists"),
        ("y.npz --uncertainty old.npy --skip-existing", "already exists"),
        ("y.npz --uncertainty std.npy --method linear", "not calibrated for method linear"),
        (". --uncertainty std.npy", "--uncertainty is std.npy, expected a directory"),
    ],
)
def test_invalid_options_are_rejected(run_cli_expecting_error, measurement, arguments, message):
    np.save("old.npy", [1.0])
    assert message in run_cli_expecting_error(f"reconstruct {arguments}")
