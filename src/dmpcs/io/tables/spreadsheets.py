"""Reading a worksheet of an .xlsx workbook as rows of cells."""

import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from dmpcs.errors import DmpcsError
from dmpcs.io.tables.cells import Row, Table


def _read_rows(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # Some writers declare a range that omits cells.
    table = [
        ["" if value is None else str(value).strip() for value in values]
        for values in sheet.iter_rows(values_only=True)
    ]
    width = max(map(len, table), default=0)
    padded = (cells + [""] * (width - len(cells)) for cells in table)
    return [Row(number, cells, "\t".join(cells)) for number, cells in enumerate(padded, 1)]


def read_worksheet(path: Path, name: str | None) -> tuple[Table, str | None]:
    """Return the worksheet and the column that `name` selects: SHEET, SHEET/COLUMN or COLUMN.

    The sheet may be omitted if only one has content. Formulas give their stored results.
    """
    import openpyxl

    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
    ):
        sheet_name, _, column_name = (name or "").partition("/")
        if sheet_name in workbook.sheetnames:
            return Table(_read_rows(workbook[sheet_name]), "\t"), column_name or None
        sheets = {sheet.title: _read_rows(sheet) for sheet in workbook.worksheets}
    titles = [title for title, rows in sheets.items() if any(any(row.cells) for row in rows)]
    if len(titles) > 1:
        raise DmpcsError(
            "the workbook has several sheets: select one with FILE:SHEET or FILE:SHEET/COLUMN,"
            f" from {', '.join(titles)}"
        )
    return Table(sheets[titles[0]] if titles else [], "\t"), name
