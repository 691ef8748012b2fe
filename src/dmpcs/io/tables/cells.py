"""Classifying the cells of a table, and parsing the numbers among them."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from dmpcs.errors import DmpcsError


class Row(NamedTuple):
    """One line of a table. `cells` is empty for a blank line."""

    line_number: int
    cells: list[str]
    text: str


class Table(NamedTuple):
    """The rows of a file. `delimiter` is " " for runs of whitespace."""

    rows: list[Row]
    delimiter: str


class CellType(Enum):
    NUMBER = auto()
    TIMESTAMP = auto()
    TEXT = auto()
    MISSING = auto()


_LEADING_GROUP = r"[-+]?[1-9]\d{0,2}"
COMMA_GROUPED = re.compile(rf"{_LEADING_GROUP}(,\d{{3}})+(\.\d+)?")
POINT_GROUPED = re.compile(rf"{_LEADING_GROUP}(\.\d{{3}})+(,\d+)?")
SPACE_GROUPED = re.compile(rf"{_LEADING_GROUP}([ ']\d{{3}})+([.,]\d+)?")
_MISSING = re.compile(r"|#?n/?a|null|none|-{1,2}|\?|##+", re.IGNORECASE)
_TIMESTAMP = re.compile(
    r".*\d:\d\d.*|\d{1,4}([-/.])\d\d?\1\d{1,4}|[AP]M|\d\d?[- ]\w{3,9}[- ]\d{2,4}"
)
_UNGROUPED = re.compile(r"[-+]?\d+([.,](\d\d?|\d{4,}))?([eE][-+]?\d+)?")
_COMMENT = re.compile(r"\s*(?!(#N/A|#[\w/]+[!?]|##+)\s*($|[,;\t]))([#%]|//|[-=]{3,}[-=+|\s]*$)")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d]{2}")
_THREE_DECIMALS = re.compile(rf"{_LEADING_GROUP}[.,]\d{{3}}")
_THREE_DIGITS = re.compile(r"[-+]?\d{3}")
_FRACTION = re.compile(r"([.,])\d+([eE][-+]?\d+)?$")


def parse_number(cell: str, decimal_mark: str | None = None) -> complex | None:
    """Parse a real or complex number, which may have grouped digits. Return None for other text.

    Without `decimal_mark`, `1,234` is read as a decimal fraction.
    """
    if _UNGROUPED.fullmatch(cell):
        return float(cell.replace(",", "."))
    if SPACE_GROUPED.fullmatch(cell):
        cell = re.sub("[ ']", "", cell)
    elif COMMA_GROUPED.fullmatch(cell):
        if decimal_mark == "." or "." in cell or cell.count(",") > 1:
            cell = cell.replace(",", "")
    elif POINT_GROUPED.fullmatch(cell) and (
        decimal_mark == "," or "," in cell or cell.count(".") > 1
    ):
        cell = cell.replace(".", "")
    if "_" in cell or cell in ("i", "j", "J") or (cell.startswith("(") and "j" not in cell):
        return None  # Python accepts these, but a table means something else by them.
    try:
        return complex(re.sub(r"(?<=\d)i$", "j", cell.replace(",", ".")))
    except ValueError:
        return None


def classify_cell(cell: str) -> CellType:
    """Return the type of `cell`. `NaN` is a number; an empty cell and `n/a` are missing."""
    if parse_number(cell) is not None:
        return CellType.NUMBER
    if _MISSING.fullmatch(cell):
        return CellType.MISSING
    return CellType.TIMESTAMP if _TIMESTAMP.fullmatch(cell) else CellType.TEXT


def infer_decimal_mark(columns: Sequence[Sequence[str]], delimiter: str) -> str | None:
    """Return the decimal mark that the cells of `columns` use, or None if none shows it.

    A cell such as `1,234` is rejected if no other cell shows the mark.
    """
    decimal_marks = set()
    for cell in chain.from_iterable(columns):
        if not _THREE_DECIMALS.fullmatch(cell) and (match := _FRACTION.search(cell)):
            is_group_mark = cell.count(match[1]) > 1
            decimal_marks.add({".": ",", ",": "."}[match[1]] if is_group_mark else match[1])
    if len(decimal_marks) == 1:
        return decimal_marks.pop()
    for column in columns:
        # 987 beside 1.020: a format with three decimals would have written 987.000.
        has_integers = any(map(_THREE_DIGITS.fullmatch, column))
        for cell in filter(_THREE_DECIMALS.fullmatch, column):
            if ("," in cell and delimiter != ";") or (has_integers and cell.endswith("0")):
                raise DmpcsError(
                    f"in {cell!r} the {cell[-4]!r} could mark decimals or thousands:"
                    " save the file with decimal points and no digit grouping"
                )
    return None


def is_comment(line: str) -> bool:
    """Return whether `line` is a comment or a rule. `#N/A` and `#####` are spreadsheet cells."""
    return bool(_COMMENT.match(line))


def select_data_lines(lines: Sequence[str]) -> list[int]:
    """Return the indices of lines that look like data. Their second half is past any preamble."""
    indices = [
        index for index, line in enumerate(lines) if _DIGIT.search(line) and not is_comment(line)
    ]
    wordless = [index for index in indices if not _WORD.search(lines[index])]
    has_text_column = not wordless or 2 * len(wordless) < len(indices) - indices.index(wordless[0])
    return indices if has_text_column else wordless
