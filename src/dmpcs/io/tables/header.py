"""Matching a table's headings to its data columns."""

import re
from collections.abc import Iterator

from dmpcs.errors import DmpcsError
from dmpcs.io.tables.cells import CellType, Row, classify_cell
from dmpcs.io.tables.delimited_text import split_line
from dmpcs.io.tables.layout import TableLayout

_UNIT = re.compile(
    r"[(\[].*[)\]]|[kmun\N{GREEK SMALL LETTER MU}]?(s|V|A|W|Hz)|(second|volt|amp|ampere|count)s?"
    r"|a\.?u\.?|units?|sequence|[-=]*",
    re.IGNORECASE,
)
# LabVIEW and Rigol end the header with these, and write no cells below them.
_HEADINGS_WITHOUT_DATA = {"", "comment", "start", "increment"}


def _iterate_splits(row: Row, delimiter: str) -> Iterator[list[str]]:
    """Yield the ways in which `row` may divide into headings."""
    for text in dict.fromkeys([re.sub(r"^\s*[#%]+\s*(?=[\w\"])", "", row.text), row.text]):
        if delimiter != " ":
            yield split_line(text, delimiter) if text != row.text else row.cells
            continue
        # A unit in brackets belongs to the heading before it.
        yield [
            heading.strip('"')
            for heading in re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', text)
        ]
        yield re.split(r"\s{2,}|\t", text.strip())


def _align_headings(row: Row, layout: TableLayout, delimiter: str) -> list[str] | None:
    """Return one heading for each data column, or None if `row` does not match their count."""
    width, first_row = len(layout.column_types), layout.data_rows[0]
    for headings in _iterate_splits(row, delimiter):
        extra_headings = {heading.lower() for heading in headings[len(first_row.cells) :]}
        if len(headings) >= width and extra_headings <= _HEADINGS_WITHOUT_DATA:
            return headings[:width]
        # R's write.table quotes its row names, and gives them no heading.
        has_row_names = re.match(r'\s*"[^"]*"[^"]*$', first_row.text) and '"' in row.text
        if len(headings) == width - 1 and has_row_names:
            return ["", *headings]
    return None


def _iterate_header_rows(layout: TableLayout) -> Iterator[Row]:
    """Yield the row above the data, and the rows above that while the last contains only units."""
    for row in reversed(layout.preamble):
        if any(row.cells):
            yield row
            if not all(
                _UNIT.fullmatch(cell) or classify_cell(cell) is CellType.NUMBER
                for cell in row.cells
            ):
                return


def find_headings(layout: TableLayout, delimiter: str) -> list[str] | None:
    """Return the heading of each data column, or None if there is no matching header."""
    aligned = (_align_headings(row, layout, delimiter) for row in _iterate_header_rows(layout))
    return next(filter(None, reversed(list(aligned))), None)


def find_column(name: str, layout: TableLayout, delimiter: str) -> int:
    """Return the index of the column that `name` selects: a heading, or a number from 1."""
    width = len(layout.column_types)
    advice = f"select a column by number, from 1 to {width}"
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    for row in _iterate_header_rows(layout):
        headings = _align_headings(row, layout, delimiter)
        if headings is None and name in row.text:
            raise DmpcsError(
                f"the headings on line {row.line_number} do not match the data's {width} columns,"
                f" so {name!r} is ambiguous: {advice}"
            )
        indices = [index for index, heading in enumerate(headings or []) if heading == name] or [
            index for index, heading in enumerate(headings or []) if heading.lower() == name.lower()
        ]
        if len(indices) > 1:
            raise DmpcsError(f"line {row.line_number} has several columns {name!r}: {advice}")
        if indices:
            return indices[0]
    if listing := ", ".join(map(repr, filter(None, (find_headings(layout, delimiter) or [])[:12]))):
        advice = f"use one of {listing}, or {advice}"
    raise DmpcsError(f"the table has no column {name!r}: {advice}")
