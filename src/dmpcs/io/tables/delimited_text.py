"""Splitting text into cells, where a comma or a space may also be part of a number."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dmpcs.errors import DmpcsError
from dmpcs.io.tables.cells import (
    COMMA_GROUPED,
    POINT_GROUPED,
    SPACE_GROUPED,
    Row,
    Table,
    parse_number,
    select_data_lines,
)
from dmpcs.io.tables.counters import is_counter

_NO_DELIMITER = "\x1f"
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
# A column of its own would not have a leading zero, follow -0, or be alone in having an exponent.
_NUMBER_CONTINUATION = {
    ",": re.compile(r".*,0\d|-0,|[-+]?\d+,\d+[eE]"),
    " ": re.compile(r".* 0\d"),
}
_OPAQUE_CELL = re.compile(r'"[^"]*"|(\d[-/.\d]+[ T])?\d+:\d\d(:\d\d)?( ?[AP]M)?')
_MIN_UNGROUPED_LINE_COUNT = 100
_SAMPLE_LINE_COUNT = 200


def split_line(line: str, delimiter: str) -> list[str]:
    """Split `line` into unquoted, stripped cells."""
    if '"' not in line:
        cells = line.split(None if delimiter == " " else delimiter)
    else:
        line = line.replace("\t", " ").strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells] if line.strip(" ") else []


def is_grouped(line: str, delimiter: str) -> bool:
    """Return whether `line`, which contains `delimiter`, is one number with grouped digits."""
    patterns = [SPACE_GROUPED] if delimiter == " " else [COMMA_GROUPED, POINT_GROUPED]
    return any(pattern.fullmatch(line) for pattern in patterns)


def reject_grouped_digits(lines: Sequence[str], delimiter: str, expects_columns: bool) -> None:
    """Reject `lines` if each could be one number with grouped digits, such as `11,518.4`.

    If the leading group varies widely, a tenth of the following groups would begin with 0.
    Many lines without that, or a few if the caller `expects_columns`, are therefore columns.
    """
    if not all(is_grouped(line, delimiter) for line in lines):
        return
    leading_groups = Counter(re.split("[., ]", line)[0] for line in lines)
    if (
        2 * max(leading_groups.values()) > len(lines)
        or any(map(_NUMBER_CONTINUATION[delimiter].match, lines))
        or not (expects_columns or len(lines) >= _MIN_UNGROUPED_LINE_COUNT)
    ):
        raise DmpcsError(
            f"{lines[-1]!r} could be one number with grouped digits or several columns:"
            " save the file without digit grouping, or separate its columns with semicolons"
        )


def _is_single_column(
    lines: Sequence[str], delimiter: str, header: str, expects_columns: bool
) -> bool:
    """Return whether `delimiter` is part of the one number on each of the data `lines`."""
    split_lines = [line for line in lines if delimiter in line]

    def is_one_number(line: str) -> bool:
        return is_grouped(line, delimiter) or bool(_DECIMAL_COMMA.fullmatch(line))

    # The first half may include a preamble.
    if not all(map(is_one_number, split_lines[len(split_lines) // 2 :])):
        return False
    split_lines = list(filter(is_one_number, split_lines))
    if any(map(_NUMBER_CONTINUATION[delimiter].match, split_lines)):
        return True
    first_cells = np.array(
        [parse_number(line.split(delimiter)[0]) for line in split_lines], complex
    )
    # "Voltage, V" and "Photon count" are single headings, so these do not prove two columns.
    if is_counter(first_cells) or re.fullmatch(r'[^,]*(,("?[^\W\d]| "?[^\W\d]\w\w)[^,]*)+', header):
        return False
    if any(delimiter not in line for line in lines[len(lines) // 2 : -1]):
        return True
    reject_grouped_digits(split_lines, delimiter, expects_columns)
    if expects_columns or all(is_grouped(line, delimiter) for line in split_lines):
        return False
    raise DmpcsError(
        f"{split_lines[-1]!r} could be two integers or one number with a decimal comma:"
        " save the file with semicolons or decimal points, or add a header for its two columns"
    )


def _is_comma_separated(lines: Sequence[str], header: str) -> bool:
    """Return whether commas, and not spaces, are what may separate the cells of `lines`."""
    if not any("," in line for line in lines):
        return False
    if not any(re.search(r"\d +[-+]?\d", line) for line in lines):
        return True
    # "1,5 2,5" has decimal commas, but "1,11 584.5" has grouped digits.
    cells = [cell.strip() for line in lines for cell in line.split(",")]
    if any(parse_number(cell) is None for cell in cells):
        return False
    # Split at spaces, "2 014,1 988" would have the cell "014,1".
    has_leading_zero = any(
        "," in cell and re.match(r"0\d", cell) for line in lines for cell in line.split()[:-1]
    )
    return (
        has_leading_zero or "." in "".join(cells) or bool(re.fullmatch(r"\S+,[^\W\d]\S*", header))
    )


def _detect_delimiter(lines: Sequence[str], expects_columns: bool) -> str:
    """Choose the delimiter from the data lines alone, because titles contain any punctuation."""
    indices = select_data_lines(lines)
    data_lines = [lines[index].strip(" ") for index in indices]
    sample_lines = data_lines[len(indices) // 2 :: len(indices) // _SAMPLE_LINE_COUNT + 1]
    sample = [_OPAQUE_CELL.sub("0", line) for line in sample_lines]
    for delimiter in ";|\t":
        if 2 * sum(delimiter in line.replace(",\t", ",") for line in sample) > len(sample):
            return delimiter
    if not indices:
        return ","
    header = next((line for line in reversed(lines[: indices[0]]) if line.strip()), "")
    delimiter = "," if _is_comma_separated(sample, header) else " "
    if not any(delimiter in line for line in sample):
        return _NO_DELIMITER
    is_single = _is_single_column(data_lines, delimiter, header, expects_columns)
    return _NO_DELIMITER if is_single else delimiter


def split_text(data: bytes, expects_columns: bool = False) -> Table:
    """Decode `data`, and split it into rows of cells.

    `expects_columns` says that the caller expects several, which resolves lines such as `12,34`.
    """
    text = data.decode(json.detect_encoding(data), "replace").replace("\N{MINUS SIGN}", "-")
    # These characters group digits, and never separate columns.
    text = re.sub("(?<=\\d)[\xa0\u202f\u2009\u2019](?=\\d{3}(?!\\d))", "'", text)
    lines = re.split(r"\r*\n|\r", unicodedata.normalize("NFKC", text))
    delimiter = _detect_delimiter(lines, expects_columns)
    rows = [Row(number, split_line(line, delimiter), line) for number, line in enumerate(lines, 1)]
    return Table(rows, delimiter)
