"""Recognizing the columns of a table that count rows or time, and contain no measurements."""

import re
from collections.abc import Sequence

import numpy as np

_COUNTER_HEADING = re.compile(
    r"([nitx#]|no|nr|num|number|index|idx|id|row|time\w*|elapsed|clock|seconds?|frame|sample"
    r"|pattern|step|date\w*)($|[\W_])",
    re.IGNORECASE,
)
_MIN_ROW_COUNT = 12  # Random values increase 11 times in a row with probability 2e-9.
_MIN_INCREASE_COUNT = 3  # A column of a sparse or binary matrix can increase once or twice.
_EDGE_COLUMN_COUNT = 4


def is_counter(column: np.ndarray, heading: str = "") -> bool:
    """Return whether the 1-D `column` is a counter or a clock. NaN entries are ignored.

    A clock may repeat a value, and a counter may wrap around or count down. Less evidence is
    required under a `heading` such as `time`.
    """
    steps = np.diff(column[np.isfinite(column)].real)
    increase_count, decrease_count = int((steps > 0).sum()), int((steps < 0).sum())
    if _COUNTER_HEADING.match(heading):
        return 3 * decrease_count <= increase_count
    if len(steps) + 1 < _MIN_ROW_COUNT:
        return False
    return increase_count >= max(_MIN_INCREASE_COUNT, 50 * decrease_count) or bool(
        (steps == -1).all()
    )


def find_counters(values: np.ndarray, headings: Sequence[str]) -> list[int]:
    """Return the indices of the counter columns of `values`, of shape (row, column).

    At least one column is left. The interior of a wide table, such as a sensing matrix, is
    searched only under a counter's heading.
    """
    column_count = len(headings)
    named = [index for index in range(column_count) if _COUNTER_HEADING.match(headings[index])]
    indices = [
        index
        for index in range(column_count)
        if (index in named or min(index, column_count - 1 - index) < _EDGE_COLUMN_COUNT)
        and is_counter(values[:, index], headings[index])
    ]
    if len(indices) < column_count:
        return indices
    # The data increases too, as a list of row indices may.
    return named if 0 < len(named) < column_count else [0] * (column_count == 2)
