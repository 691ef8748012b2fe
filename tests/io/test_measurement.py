import json
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

STORED = Path(__file__).parents[1] / "data" / "version1.npz"


def build_stored_image():
    """The image whose measurements STORED holds."""
    rows, columns = np.mgrid[0:1:40j, 0:1:56j]
    image = np.dstack([0.2 + 0.5 * columns, 0.3 + 0.4 * rows, 0.6 - 0.4 * rows * columns])
    image[np.hypot(rows - 0.4, columns - 0.3) < 0.22] = 0.9, 0.8, 0.6
    return image


def compute_specified_measurements(image, operator):
    """docs/formats.md, followed without the package."""
    height, width = image.shape[:2]
    opponent = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
    radius = np.array([(u * width) ** 2 + (v * height) ** 2 for u, v in np.ndindex(height, width)])
    for index, plane in enumerate(operator["planes"]):
        stack, order = [plane, *operator.get("joined", [])], np.argsort(radius, kind="stable")
        coefficients = np.ravel(
            [scipy.fft.dctn(image @ opponent[index + p], norm="ortho") for p in range(len(stack))]
        )
        direct = [p * len(radius) + k for p, s in enumerate(stack) for k in order[: s["direct"]]]
        others = np.setdiff1d(np.arange(len(coefficients)), direct)
        bits = np.random.PCG64([operator["seed"], index])
        shuffle, signs, keep = bits.random_raw((3, len(others)))
        others = others[np.argsort(shuffle >> 32, kind="stable")]
        planes, positions = np.divmod(others, len(radius))
        weights = (np.sqrt(radius[positions]) / (height * width) + plane["offset"]) ** -plane[
            "tilt"
        ]
        weights *= np.array([channel.get("weight", 1) for channel in stack])[planes]
        weights *= np.where(signs >> 63, -1, 1) / np.sqrt(np.mean(weights**2))
        spectrum = np.fft.fft(weights * coefficients[others], norm="ortho")
        kept = np.sort(np.argsort(keep >> 32, kind="stable")[: plane["mixed"]])
        yield from (*coefficients[direct], *(spectrum.real - spectrum.imag)[kept])


def test_a_stored_version_1_file_still_reconstructs():
    assert compute_psnr(dmpcs.reconstruct(STORED).image, build_stored_image()) > 38


def test_a_stored_version_2_file_still_reconstructs():
    """Imported measurements of 0/1 patterns on 8x8 blocks, at a gain of 1000."""
    measurement = dmpcs.load(STORED.with_stem("version2"))
    assert (measurement.own_units, measurement.noise) == (True, None)
    assert (
        compute_psnr(dmpcs.reconstruct(measurement).image / 1000, build_stored_image()[..., 0]) > 32
    )


def test_a_stored_version_3_file_still_reconstructs():
    measurement = dmpcs.load(STORED.with_stem("version3"))
    assert measurement.operator.joint_channels
    assert compute_psnr(dmpcs.reconstruct(measurement).image, build_stored_image()) > 38


@pytest.mark.parametrize("rate", [0.2, 0.45])
def test_stored_and_new_files_follow_the_specification(tmp_path, rate):
    dmpcs.sense(build_stored_image(), rate, seed=11).save(tmp_path / "new.npz")
    for path in (STORED, STORED.with_stem("version3"), tmp_path / "new.npz"):
        with np.load(path, allow_pickle=False) as file:
            assert sorted(file) == ["description", "y"]
            assert file["y"].dtype == np.float32
            operator = json.loads(file["description"].item())["operator"]
            expected = list(compute_specified_measurements(build_stored_image(), operator))
            np.testing.assert_allclose(file["y"], expected, atol=1e-5)


def test_saving_keeps_the_name_and_replaces_only_by_force(gray_crop, tmp_path):
    path, measurement = tmp_path / "y.dat", dmpcs.sense(gray_crop, noise=0.01)
    measurement.save(path)
    with pytest.raises(dmpcs.DmpcsError, match="already exists"):
        measurement.save(path)
    measurement.save(path, force=True)
    assert dmpcs.load(path).to_bytes() == measurement.to_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y[:-1], "expected 410 measurements"),
        (lambda y: y[None], "expected 410 measurements"),
        (lambda y: np.zeros(10**6), "expected at most"),
        (lambda y: y * np.nan, "NaN"),
        (lambda y: y.astype(float) * 1e300, "infinity"),
        (lambda y: y + 1j, "real"),
        (lambda y: y.astype(object), "corrupt"),
    ],
)
def test_invalid_measurements_are_rejected(run_cli, run_cli_expecting_error, change, message):
    run_cli("sense img.png --rate 0.1")
    with np.load("y.npz") as file:
        np.savez("bad.npz", y=change(file["y"]), description=file["description"])
    assert message in run_cli_expecting_error("reconstruct bad.npz")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":4', '"version":5', "upgrade"),
        ('"spectral"', '"other"', "operator.kind"),
        ('"height":64', '"height":6400000', "limit"),
        ('"height":64', '"height":1', "its number of pixels"),
        ('"noise":0.0', '"noise":-1', "noise"),
        ("{", "[", "corrupt"),
    ],
)
def test_invalid_descriptions_are_rejected(run_cli, run_cli_expecting_error, old, new, message):
    run_cli("sense img.png --rate 0.1")
    with np.load("y.npz") as file:
        np.savez("bad.npz", y=file["y"], description=file["description"].item().replace(old, new))
    assert message in run_cli_expecting_error("reconstruct bad.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda joined: joined[:1], "1 or 3 planes"),
        (
            lambda joined: [joined[0], {"direct": 40 * 56, "weight": 1}],
            "expected values from 1 to 2239",
        ),
        (lambda joined: [joined[0], {"direct": 0, "weight": 1}], "direct"),
        (lambda joined: [joined[0], joined[1] | {"weight": 0}], "weight"),
    ],
)
def test_invalid_joint_channels_are_rejected(run_cli_expecting_error, change, message):
    with np.load(STORED.with_stem("version3")) as file:
        description = json.loads(file["description"].item())
        description["operator"]["joined"] = change(description["operator"]["joined"])
        np.savez("bad.npz", y=file["y"], description=json.dumps(description))
    assert message in run_cli_expecting_error("reconstruct bad.npz")


def test_foreign_npz_is_rejected(run_cli_expecting_error):
    np.savez("other.npz", y=np.ones(9))
    assert "other.npz: it is not a dmpcs measurement" in run_cli_expecting_error(
        "reconstruct other.npz"
    )


@pytest.mark.parametrize("version", [1, 2, 3])
def test_corruption_is_rejected_or_harmless(tmp_path, version):
    stored = STORED.with_stem(f"version{version}")
    rng, path, contents = np.random.default_rng(0), tmp_path / "y.npz", stored.read_bytes()
    expected = dmpcs.load(stored).to_bytes()
    for trial, position in enumerate(rng.integers(len(contents), size=300)):
        corrupted = bytearray(contents)
        corrupted[position] ^= int(rng.integers(1, 256))
        path.write_bytes(corrupted if trial % 5 else contents[:position])
        try:
            loaded = dmpcs.load(path)
        except dmpcs.DmpcsError:
            continue
        assert loaded.to_bytes() == expected
