import re

import numpy as np
import pytest

import dmpcs

HADAMARD = {"shape": (64, 64), "operator": "hadamard"}


def delay_measurements(y, *leading_values):
    return np.r_[leading_values, y[: -len(leading_values)]]


def split_pairs(y):
    return np.stack([y[0] + y, y[0] - y], 1) / 2


@pytest.mark.parametrize(
    ("corrupt_measurements", "advice"),
    [
        (lambda y: delay_measurements(y, y[0]), "use --skip 1"),
        (lambda y: delay_measurements(y, 0, 0), "use --skip 2"),
        (lambda y: np.r_[np.zeros(17), y], "use --skip 17"),
        (lambda y: y.repeat(5), "use --samples 5"),
        (lambda y: np.tile(y, 5), "use --repeats 5"),
        (lambda y: split_pairs(y).ravel(), "use --pairs"),
        (lambda y: np.r_[0, split_pairs(y).ravel()], "use --pairs --skip 1"),
        (split_pairs, "use --pairs"),
        (lambda y: -y, "use --invert"),
        (lambda y: np.random.default_rng(0).permutation(y), "same run"),
    ],
)
def test_error_names_the_option_that_fits(hadamard_y, add_noise, corrupt_measurements, advice):
    with pytest.raises(dmpcs.DmpcsError, match=advice):
        dmpcs.import_readings(corrupt_measurements(add_noise(hadamard_y)), **HADAMARD)


@pytest.mark.parametrize(
    ("pairs", "cause", "tolerance"),
    [(False, "lost", 10), (False, "repeated", 10), (True, "lost", 1)],
)
def test_lost_or_repeated_value_is_located(hadamard_y, add_noise, pairs, cause, tolerance):
    y = add_noise(split_pairs(hadamard_y).ravel() if pairs else hadamard_y)
    y = np.delete(y, 300) if cause == "lost" else np.insert(y, 300, y[300])
    with pytest.raises(dmpcs.DmpcsError, match=cause) as error:
        dmpcs.import_readings(y, **HADAMARD, pairs=pairs)
    assert abs(int(re.search(r"index (\d+)", str(error.value))[1]) - 300) <= tolerance


def test_absent_first_measurement_is_omitted(hadamard_y):
    measurement = dmpcs.import_readings(hadamard_y[1:], **HADAMARD)
    assert measurement.operator.omitted == (0,)
    np.testing.assert_allclose(64 * measurement.y, hadamard_y[1:], atol=1e-3)


def test_matrix_errors_name_the_cause(
    run_cli, run_cli_expecting_error, oblong_image, binary_patterns, add_noise
):
    np.save("m.npy", binary_patterns)
    y = add_noise(binary_patterns @ oblong_image.ravel())
    cases = {
        "--skip 1": delay_measurements(y, oblong_image.sum()),
        "use --rate 0.3255208": np.r_[y, y[:7]],
        "--layout column": binary_patterns @ oblong_image.ravel("F"),
        "same run": binary_patterns[::-1] @ oblong_image.ravel(),
    }
    for advice, values in cases.items():
        np.savetxt("y.txt", values)
        assert advice in run_cli_expecting_error("import y.txt --shape 32x48 --matrix m.npy")
    run_cli("import y.txt --shape 32x48 --matrix m.npy --no-check")


def test_transposed_blocks_are_rejected(gray_image):
    matrix = np.random.default_rng(0).normal(size=(60, 256))
    y = dmpcs.sense(gray_image[::2, ::2], matrix=matrix, block=16, layout="column").y
    with pytest.raises(dmpcs.DmpcsError, match="--layout column"):
        dmpcs.import_readings(y, (128, 128), matrix=matrix, block=16)
    assert dmpcs.import_readings(y, (128, 128), matrix=matrix, block=16, layout="column").own_units


@pytest.mark.parametrize("order", ["natural", "sequency", "zigzag", "cake"])
def test_valid_noisy_measurements_are_unchanged(
    gray_image, build_hadamard_matrix, add_noise, order
):
    for top in (0, 192):
        image = gray_image[top : top + 64, 100:164]
        y = add_noise(build_hadamard_matrix(order) @ image.ravel(), 0.3)
        assert not dmpcs.import_readings(y, **HADAMARD, order=order).corrections


@pytest.mark.parametrize("name", ["square", "ramp", "point", "flat", "checkerboard"])
@pytest.mark.parametrize(
    ("operator", "noise"), [("hadamard", 0.002), ("hadamard", 0), ("gaussian", 0.002)]
)
def test_valid_test_targets_are_unchanged(name, operator, noise):
    row, column = np.mgrid[:32, :32]
    image = {
        "square": (abs(row - 15.5) < 8) & (abs(column - 15.5) < 8),
        "ramp": column / 32,
        "point": (row == 10) & (column == 19),
        "flat": np.full((32, 32), 0.5),
        "checkerboard": (row // 4 + column // 4) % 2,
    }[name]
    y = dmpcs.sense(image * 1.0, 0.25, noise=noise, operator=operator).y
    corrections = dmpcs.import_readings(y, (32, 32), operator=operator).corrections
    if operator == "hadamard" and name in ("square", "checkerboard"):  # Other orders fit too.
        assert [text.split(",")[0] for text in corrections] == ["assumed the default order"]
    else:
        assert not corrections


def test_video_stream_is_recognized(gray_image, build_hadamard_matrix):
    frames = np.stack([gray_image[32:96, left : left + 64].ravel() for left in range(80, 92, 2)])
    with pytest.raises(dmpcs.DmpcsError, match="--frames 6"):
        dmpcs.import_readings((frames @ build_hadamard_matrix().T).ravel(), **HADAMARD)
