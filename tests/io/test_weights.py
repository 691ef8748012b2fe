import math
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import dmpcs
from dmpcs.io.weights import encode_weights, load_weights, read_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS

CPU = torch.device("cpu")
COMMAND = "reconstruct img.png --rate 0.1 --weights bad.safetensors"
GRAY_WEIGHTS = BUNDLED_WEIGHTS["gray"]


@pytest.mark.parametrize("role", BUNDLED_WEIGHTS)
def test_weights_round_trip(tmp_path, role):
    bundled = read_weights(BUNDLED_WEIGHTS[role])
    (tmp_path / "copy").write_bytes(encode_weights(bundled.model, bundled.recipe))
    copy = read_weights(tmp_path / "copy")
    assert (copy.role, copy.checksum, copy.recipe) == (role, bundled.checksum, bundled.recipe)


@pytest.mark.parametrize(
    ("name", "role", "operator", "expected_psnr"),
    [
        ("prior", "gray", None, 24.42),
        ("color", "color", None, 26.665),
        ("unfolded", "unfolded", None, 23.743),
        ("general", "general", "dct", 26.86),
    ],
)
def test_stored_version_1_weights_give_same_result(
    gray_crop, monkeypatch, name, role, operator, expected_psnr
):
    """The files and their PSNR come from release 0.2, so every stored key must map correctly."""
    monkeypatch.setattr("dmpcs.runtime.devices.has_bfloat16", lambda device: False)
    path = Path(__file__).parents[1] / "data" / f"weights1_{name}.safetensors"
    image = np.dstack([gray_crop, gray_crop.T, gray_crop**2]) if role == "color" else gray_crop
    loaded, measurement = read_weights(path), dmpcs.sense(image, 0.2, operator=operator)
    result = dmpcs.reconstruct(measurement, weights=path, preset="fast", reference=image)
    assert (loaded.role, loaded.recipe) == (role, {"seed": 0})
    assert loaded.checksum in (result.weights_sha256, result.colour_weights_sha256)
    assert result.psnr == pytest.approx(expected_psnr, abs=0.01)


def test_calibration_is_read_from_weights_file(gray_crop, tmp_path):
    bundled, measurement = read_weights(GRAY_WEIGHTS), dmpcs.sense(gray_crop)
    offset, *slopes = bundled.calibration["dmp"]
    for name, calibration in [
        ("none", None),
        ("shifted", {"dmp": (offset + math.log(2), *slopes)}),
    ]:
        (tmp_path / name).write_bytes(encode_weights(bundled.model, {}, calibration))
    default, uncalibrated, shifted = (
        dmpcs.reconstruct(measurement, weights=path).estimated_psnr
        for path in (None, tmp_path / "none", tmp_path / "shifted")
    )
    assert uncalibrated == default == pytest.approx(shifted + 3.01, abs=0.01)


def test_a_file_loads_once_unless_it_changes(tmp_path):
    path = tmp_path / "mine"
    path.write_bytes(GRAY_WEIGHTS.read_bytes())
    first = load_weights(path, CPU)
    assert load_weights(path, CPU) is first
    path.write_bytes(encode_weights(first.model, {"seed": 9}))
    assert load_weights(path, CPU).recipe == {"seed": 9}


def test_missing_truncated_and_modified_files_are_rejected(run_cli_expecting_error):
    contents = GRAY_WEIGHTS.read_bytes()
    assert "No such file" in run_cli_expecting_error(COMMAND)
    Path("bad.safetensors").write_bytes(contents[:-9])
    assert "corrupt" in run_cli_expecting_error(COMMAND)
    Path("bad.safetensors").write_bytes(contents[:-9] + bytes(9))
    assert "checksum" in run_cli_expecting_error(COMMAND)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "pt"}, "format is 'pt'"),
        ({"version": "2"}, "upgrade"),
        ({"architecture": '{"widths": [99999], "depths": [9]}'}, "is larger than its"),
        ({"architecture": '{"widths": [8], "depths": [1]}'}, "does not match the architecture"),
    ],
)
def test_invalid_metadata_is_rejected(run_cli_expecting_error, change, message):
    with safe_open(GRAY_WEIGHTS, "pt") as file:
        save_file(load_file(GRAY_WEIGHTS), "bad.safetensors", file.metadata() | change)
    assert message in run_cli_expecting_error(COMMAND)
