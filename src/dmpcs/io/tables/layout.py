"""Locating the data of a table between its preamble and its footer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.tables.cells import (
    CellType,
    Row,
    classify_cell,
    is_comment,
    parse_number,
    select_data_lines,
)
from dmpcs.io.tables.counters import is_counter

_SAMPLE_ROW_COUNT = 20
_CORRUPT_VALUE = re.compile(
    r"over\w*|ov(ld|f)|err\w*|sat\w*|#[\w/]+[!?]|\W*\d+([.,]\d+)?\S{0,2}"
    r"|\S*\s*\d+[.,]\d+|(about|approx\.?|ca\.?) .*\d",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TableLayout:
    """A table's rows by role, and the type of each column: MISSING for an empty one."""

    preamble: list[Row]
    data_rows: list[Row]
    """Without comments. Empty rows between data rows are included."""
    column_types: list[CellType]


def _infer_column_types(rows: Sequence[Row]) -> list[CellType]:
    indices = select_data_lines([row.text for row in rows])
    indices = indices[len(indices) // 2 :]
    sample = [rows[index].cells for index in indices[:: len(indices) // _SAMPLE_ROW_COUNT + 1]]
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else 0
    column_types = []
    for column in zip(*(cells for cells in sample if len(cells) == width), strict=True):
        counts = Counter(map(classify_cell, column))
        counts[CellType.MISSING] = 0.5  # type: ignore[assignment]  # Any other type outranks it.
        column_types.append(max(CellType, key=counts.__getitem__))
    while column_types and column_types[-1] is CellType.MISSING:
        column_types.pop()
    return column_types


def _is_complete_row(row: Row, column_types: Sequence[CellType]) -> bool:
    """Return whether every cell of `row` has its column's type."""
    if len(row.cells) < len(column_types) or is_comment(row.text):
        return False
    return all(
        column_type in (CellType.TEXT, classify_cell(cell))
        for cell, column_type in zip(row.cells, column_types, strict=False)
    )


def count_side_columns(column_types: Sequence[CellType]) -> int:
    """Count the leading columns in which Tektronix lists settings beside the first data rows."""
    count = [column_type is CellType.MISSING for column_type in column_types].index(False)
    return count if count > 1 else 0


def _is_incomplete_row(row: Row, later_rows: Sequence[Row], column_types: list[CellType]) -> bool:
    """Return whether `row`, just above the data, is data with a missing or corrupt cell.

    If it were taken for a header, every later measurement would shift.
    """
    side_count = count_side_columns(column_types)
    if side_count and row.cells[side_count:]:
        row, column_types = row._replace(cells=row.cells[side_count:]), column_types[side_count:]
    elif not any(row.cells):
        return len(column_types) == 1 and row.text.strip() == '""'
    types = [classify_cell(cell) for cell in row.cells]
    invalid_indices = [
        index
        for index, (cell, column_type) in enumerate(zip(row.cells, column_types, strict=False))
        if column_type is not CellType.TEXT
        and types[index] not in (column_type, CellType.MISSING)
        and not (column_type is CellType.NUMBER and _CORRUPT_VALUE.fullmatch(cell))
    ]
    if not invalid_indices:
        return column_types[0] is not CellType.TEXT or CellType.NUMBER in types
    if CellType.NUMBER not in types or len(types) < len(column_types):
        return False
    if invalid_indices[0]:
        return types[0] is column_types[0] is not CellType.TEXT
    # "Gain,2" is a setting, and so is any name above a clock.
    first_column = [parse_number(later.cells[0]) for later in later_rows if later.cells]
    return (
        invalid_indices == [0]
        and column_types[0] is CellType.NUMBER
        and any(re.fullmatch(r"[-+]?\d+[.,]\d+", cell) for cell in row.cells)
        and not is_counter(np.array(first_column, complex))
    )


def _is_numeric_header(row: Row, later_rows: Sequence[Row]) -> bool:
    """Recognize pandas' default header, `0,1,2`, and an empty corner above a row index."""
    next_rows = [later.cells for later in later_rows if later.cells][:2]
    if row.cells[:1] == [""]:
        return [cells[0] for cells in next_rows] in (["0", "1"], ["1", "2"])
    return (
        len(row.cells) > 1
        and row.cells == [str(index) for index in range(len(row.cells))]
        and bool(next_rows)
        and all("." in cell for cells in next_rows for cell in cells)
    )


def _find_data_start(rows: Sequence[Row], column_types: list[CellType]) -> int:
    start = next((i for i, row in enumerate(rows) if _is_complete_row(row, column_types)), None)
    if start is None:
        raise DmpcsError("every row has a missing or non-numeric cell, expected a table of numbers")
    for index in range(start - 1, -1, -1):
        row = rows[index]
        if is_comment(row.text) or not (row.text.strip(" ,;\t")):
            continue
        if re.fullmatch(r"\s*#+\s*", row.text) and any(is_comment(r.text) for r in rows[:index]):
            break  # The frame of a comment block, not a spreadsheet's overflowing cell.
        if not _is_incomplete_row(row, rows[start : start + _SAMPLE_ROW_COUNT], column_types):
            break
        if set(row.cells) - {""} in ({"-"}, {"--"}):
            raise DmpcsError(
                f"line {row.line_number} is {row.text!r}, which could be units or missing values:"
                " delete the line, or write NaN"
            )
        start = index
    return start + _is_numeric_header(rows[start], rows[start + 1 : start + _SAMPLE_ROW_COUNT])


def _is_footer(row: Row) -> bool:
    """Return whether `row`, at the end of a table, is empty or contains only words."""
    return all(
        not cell
        or (
            (classify_cell(cell) is CellType.TEXT and not re.search(r"\d", cell))
            and not _CORRUPT_VALUE.fullmatch(cell)
        )
        for cell in row.cells
    )


def find_layout(rows: Sequence[Row]) -> TableLayout:
    """Infer the column types from the second half of `rows`, and find where the data begins."""
    column_types = _infer_column_types(rows)
    if CellType.NUMBER not in column_types:
        last_row = next((row for row in reversed(rows) if any(row.cells)), None)
        if last_row is None:
            raise DmpcsError("the file is empty, expected a table of numbers")
        raise DmpcsError(
            f"line {last_row.line_number} is {last_row.text[:40]!r}, expected a row of numbers"
        )
    start = _find_data_start(rows, column_types)
    data_rows = [row for row in rows[start:] if not is_comment(row.text)]
    while _is_footer(data_rows[-1]):
        data_rows.pop()
    return TableLayout(list(rows[:start]), data_rows, column_types)
