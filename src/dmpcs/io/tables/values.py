"""Converting the data rows of a table to an array."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.tables.cells import (
    CellType,
    Row,
    Table,
    classify_cell,
    infer_decimal_mark,
    parse_number,
)
from dmpcs.io.tables.counters import find_counters
from dmpcs.io.tables.delimited_text import reject_grouped_digits
from dmpcs.io.tables.header import find_column, find_headings
from dmpcs.io.tables.layout import TableLayout, count_side_columns, find_layout

_SAMPLE_ROW_COUNT = 1000
_SAMPLE_COLUMN_COUNT = 16


def _build_cell_error(row: Row, index: int, advice: str = "") -> DmpcsError:
    cell = row.cells[index][:30]
    return DmpcsError(
        f"line {row.line_number} has {cell!r} in column {index + 1}, expected a number{advice}"
    )


def _remove_separator_rows(layout: TableLayout) -> list[Row]:
    """Return the data rows, in which an empty row that remains stands for missing values.

    An empty line is an empty cell only in a single column. Empty rows at regular intervals
    separate blocks.
    """
    width = len(layout.column_types)
    rows = [row for row in layout.data_rows if row.cells or (width == 1 and not row.text)]
    runs = groupby(rows, key=lambda row: any(row.cells))
    block_lengths = [len(list(run)) for has_content, run in runs if has_content]
    if len(block_lengths) > 2 and len(set(block_lengths)) == 1:
        return [row for row in rows if any(row.cells)]
    return [row if any(row.cells) else row._replace(cells=[""] * width) for row in rows]


def _validate_row_widths(rows: Sequence[Row], column_types: Sequence[CellType]) -> None:
    """Reject truncated rows, and numbers outside the data columns."""
    width = len(column_types)
    empty_indices = [
        index
        for index in range(count_side_columns(column_types), width)
        if column_types[index] is CellType.MISSING
    ]
    for row in rows:
        extra_cells = row.cells[width:]
        if empty_indices and len(row.cells) >= width:
            extra_cells += [row.cells[index] for index in empty_indices]
        if len(row.cells) < width or (
            extra_cells and CellType.NUMBER in map(classify_cell, extra_cells)
        ):
            raise DmpcsError(
                f"line {row.line_number} has {sum(map(bool, row.cells))} values,"
                f" expected {width - column_types.count(CellType.MISSING)} like the other lines"
            )
        # A summary row, such as "Mean,5.2", has its label in the first column.
        if (
            row.cells[0][:1].isalpha()
            and column_types[0] in (CellType.NUMBER, CellType.TIMESTAMP)
            and classify_cell(row.cells[0]) is CellType.TEXT
        ):
            raise _build_cell_error(row, 0)


def _parse_columns(rows: Sequence[Row], indices: Sequence[int], delimiter: str) -> np.ndarray:
    """Return the columns at `indices` as an array of shape (row, column), with NaN if missing."""
    cells = [row.cells[index] for row in rows for index in indices]
    # The last row's other columns may show the decimal mark too.
    context = [[cell] for cell in rows[-1].cells if classify_cell(cell) is CellType.NUMBER]
    sample = [
        [row.cells[index] for row in rows[:_SAMPLE_ROW_COUNT]]
        for index in indices[:_SAMPLE_COLUMN_COUNT]
    ]
    decimal_mark = infer_decimal_mark([*sample, *context], delimiter)
    if decimal_mark != "," and "_" not in "".join(cells):
        with suppress(ValueError):  # The common case, without classifying each cell.
            return np.array(cells, np.float64).reshape(len(rows), -1)
    if not decimal_mark:
        columns = [cells[start :: len(indices)] for start in range(len(indices))]
        decimal_mark = infer_decimal_mark(columns, delimiter)
    numbers = [parse_number(cell, decimal_mark) for cell in cells]
    for position, number in enumerate(numbers):
        if number is None and classify_cell(cells[position]) is not CellType.MISSING:
            row_index, column_index = divmod(position, len(indices))
            raise _build_cell_error(rows[row_index], indices[column_index])
    values = np.array([np.nan if number is None else number for number in numbers], np.complex128)
    return (values if values.imag.any() else values.real.copy()).reshape(len(rows), -1)


def _find_spacer_rows(counter: np.ndarray) -> np.ndarray:
    """Return a mask of the empty rows that `counter` does not count."""
    (indices,) = np.nonzero(~np.isnan(counter))
    steps = np.abs(np.diff(counter[indices]))
    is_spacer = np.zeros(len(counter), bool)
    for gap in np.flatnonzero(np.diff(indices) > 1):
        is_spacer[indices[gap] + 1 : indices[gap + 1]] = steps[gap] <= 1.5 * np.median(steps)
    return is_spacer


def _select_data_columns(layout: TableLayout, rows: Sequence[Row]) -> list[int]:
    """Return the indices of the numeric columns. Text such as `1.5 V` is rejected."""
    for index, column_type in enumerate(layout.column_types):
        for row in rows if column_type is CellType.TEXT else ():
            if re.search(r"(^|[=:])\W*\d|\d[.,]\d", row.cells[index]):
                advice = ": select a column with FILE:NAME or FILE:NUMBER"
                raise _build_cell_error(row, index, advice)
    return [index for index, kind in enumerate(layout.column_types) if kind is CellType.NUMBER]


def convert_table(
    table: Table,
    column_name: str | None = None,
    *,
    two_columns: bool = False,
    allow_missing: bool = False,
    keep_counters: bool = False,
) -> np.ndarray:
    """Return the numbers of `table` as a float64 or complex128 array of shape (row, column).

    `column_name` selects one column by heading or by number from 1. Without it, all columns but
    timestamps, counters and clocks are returned. The keywords are those of `read_array`.
    """
    layout = find_layout(table.rows)
    rows = _remove_separator_rows(layout)
    _validate_row_widths(rows, layout.column_types)
    headings = find_headings(layout, table.delimiter)
    if column_name:
        indices = [find_column(column_name, layout, table.delimiter)]
        if layout.column_types[indices[0]] is CellType.MISSING:
            raise _build_cell_error(rows[-1], indices[0])
        # The first column may be a counter, which tells spacer rows from missing values.
        if indices[0] and layout.column_types[0] is CellType.NUMBER:
            indices.insert(0, 0)
    else:
        indices = _select_data_columns(layout, rows)
    values = _parse_columns(rows, indices, table.delimiter)
    counters = find_counters(values, [headings[index] if headings else "" for index in indices])
    if counters:
        is_kept = ~(_find_spacer_rows(values[:, counters[0]]) & np.isnan(values).all(1))
        values, rows = (
            values[is_kept],
            [row for row, kept in zip(rows, is_kept, strict=True) if kept],
        )
    if column_name:
        values, indices = values[:, -1:], indices[-1:]
    elif not keep_counters:
        has_header = headings and not any(heading[:1].isdigit() for heading in headings)
        has_counters = bool(counters) or CellType.TIMESTAMP in layout.column_types
        values, indices = np.delete(values, counters, 1), np.delete(indices, counters).tolist()
        if has_counters and len(indices) > 1 and table.delimiter in ", " and not has_header:
            lines = [table.delimiter.join(row.cells[index] for index in indices) for row in rows]
            reject_grouped_digits(lines, table.delimiter, two_columns)
    if not allow_missing and np.isnan(values).any():
        row_index, column_index = np.argwhere(np.isnan(values))[0]
        raise _build_cell_error(rows[row_index], indices[column_index])
    return values
