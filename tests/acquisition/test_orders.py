import numpy as np
import pytest
import scipy.linalg

import dmpcs
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.hadamard_orders import (
    HADAMARD_ORDERS,
    SQUARE_HADAMARD_ORDERS,
    compute_order_indices,
)

HADAMARD = {"shape": (32, 32), "operator": "hadamard"}
FIRST_SEQUENCIES = {
    "zigzag": "00 01 10 20 11 02 03 12",
    "zigzag-transposed": "00 10 01 02 11 20 30 21",
    "diagonal": "00 10 01 20 11 02 30 21",
    "diagonal-transposed": "00 01 10 02 11 20 03 12",
    "cake": "00 01 10 02 20 03 30 11",
    "cake-sequency": "00 10 01 20 02 30 11 03",
    "cake-walsh": "00 01 10 02 20 03 11 30",
    "walsh": "00 01 02 03 10 11 12 13",
    "shells": "00 01 10 11 02 12 20 21",
    "circular": "00 01 10 11 02 20 12 21",
    "xy": "00 01 10 02 20 11 03 30",
    "natural": "00 03 01 02 30 33 31 32",
    "sequency": "00 10 20 30 31 21 11 01",
    "dyadic": "00 10 30 20 01 11 31 21",
}


def count_sign_changes(row_indices, size):
    patterns = scipy.linalg.hadamard(size * size)[row_indices].reshape(-1, size, size)
    return np.stack(
        [(np.diff(line) != 0).sum(1) for line in (patterns[:, :, 0], patterns[:, 0])], 1
    )


@pytest.fixture
def image(gray_crop):
    return gray_crop.reshape(32, 2, 32, 2).mean((1, 3))


@pytest.mark.parametrize("order", HADAMARD_ORDERS)
def test_named_order_starts_with_the_specified_sequencies(order):
    sequencies = count_sign_changes(compute_order_indices(order, (4, 4), 8), 4)
    assert " ".join(f"{u}{v}" for u, v in sequencies) == FIRST_SEQUENCIES[order]


@pytest.mark.parametrize("order", SQUARE_HADAMARD_ORDERS)
def test_order_is_detected(image, order):
    y = dmpcs.sense(image, 0.3, noise=0.005, operator="hadamard", order=order).y
    assert dmpcs.import_readings(y, **HADAMARD).operator.order == order


def test_wrong_order_is_an_error_that_names_the_right_one(image):
    y = dmpcs.sense(image, 0.3, operator="hadamard", order="cake-sequency").y
    with pytest.raises(dmpcs.DmpcsError, match="use --order cake-sequency"):
        dmpcs.import_readings(y, **HADAMARD, order="cake")


def test_column_major_order_is_detected_on_an_oblong_image(gray_crop):
    sensed = dmpcs.sense(gray_crop[:16], 1, operator="hadamard", order="dyadic", layout="column")
    measurement = dmpcs.import_readings(sensed.y, (16, 64), operator="hadamard")
    assert measurement.corrections == ("detected --order dyadic --layout column",)
    assert measurement.operator == sensed.operator


def test_every_form_of_order_file_is_detected(image):
    rows = compute_order_indices("cake", (32, 32), 1024)
    rows[1:] = rows[1:][np.argsort(np.random.default_rng(0).normal(np.arange(1023), 9))]
    pairs = count_sign_changes(rows, 32)
    ranks = np.argsort(pairs @ (32, 1)).reshape(32, 32)
    y = dmpcs.sense(image, operator="hadamard", order=rows[:300]).y
    for order in (rows[:300] + 1, pairs[:300] @ (32, 1), pairs + 1, ranks, 1 / (1 + ranks)):
        measurement = dmpcs.import_readings(y, **HADAMARD, order=order)
        np.testing.assert_array_equal(measurement.operator.row_indices, rows[:300])


def test_index_base_is_not_guessed_from_the_smallest_index(run_cli, run_cli_expecting_error):
    np.savetxt("order.txt", [5, 1, 9, 2])
    for prefix, expected in (("", [5, 1, 9, 2]), ("rows1:", [4, 0, 8, 1])):
        run_cli(
            f"patterns --shape 4x4 --operator hadamard --order {prefix}order.txt -o p.npy --force"
        )
        measurement = dmpcs.import_readings(np.ones(4), patterns="p.description.npz")
        assert measurement.operator.row_indices.tolist() == expected
    spec = OperatorConfig("hadamard", order=[16, 1]).build_spec_for_row_count((4, 4), 2)
    assert spec.row_indices.tolist() == [15, 0]
    assert "from 1 to 9" in run_cli_expecting_error(
        "patterns --shape 2x4 --operator hadamard --order order.txt"
    )


def test_order_is_detected_on_blocks_that_the_image_cuts(gray_image):
    options = {"operator": "hadamard", "block": 16}
    sensed = dmpcs.sense(gray_image[:224:4, ::4], 0.25, order="cake", **options)
    assert dmpcs.import_readings(sensed.y, (56, 64), **options).operator == sensed.operator


def build_target(name):
    row, column = np.mgrid[:32, :32]
    targets = {
        "square": (abs(row - 15.5) < 8) & (abs(column - 15.5) < 8),
        "ramp": column / 32,
        "point": (row == 10) & (column == 19),
    }
    return targets[name] * 1.0


@pytest.mark.parametrize(
    ("name", "order", "snr"),
    [
        ("square", "zigzag", 15),
        ("ramp", "zigzag", 15),
        ("square", "cake", 30),
        ("ramp", "shells", 30),
    ],
)
def test_order_is_detected_from_a_few_coefficients(add_noise, name, order, snr):
    y = dmpcs.sense(build_target(name), 0.25, operator="hadamard", order=order).y
    measurement = dmpcs.import_readings(add_noise(y, 10 ** (-snr / 20)), **HADAMARD)
    assert measurement.operator.order == order


def test_tied_orders_are_named_and_a_stated_one_is_accepted(add_noise):
    y = add_noise(dmpcs.sense(build_target("point"), 0.25, operator="hadamard", order="walsh").y)
    with pytest.raises(dmpcs.DmpcsError, match=r"several orders.*walsh.*use --order"):
        dmpcs.import_readings(y, **HADAMARD)
    assert not dmpcs.import_readings(y, **HADAMARD, order="walsh").corrections
