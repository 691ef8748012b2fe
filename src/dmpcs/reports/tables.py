"""A benchmark's results as CSV, Markdown, LaTeX and a terminal table."""

import csv
import re
from collections.abc import Sequence
from io import StringIO

from rich import box
from rich.table import Table
from rich.text import Text

from dmpcs.benchmark.scores import AggregateMetrics
from dmpcs.reports.summary import BenchmarkSummary, build_table_rows, format_rate

_CSV_COLUMNS = ("rate", "method", "true_rate", "psnr", "ssim", "seconds", "preset")
_TERMINAL_COLUMNS = (
    ("PSNR", "psnr", ".2f"),
    ("SSIM", "ssim", ".4f"),
    ("True rate", "true_rate", ".2%"),
    ("Seconds", "seconds", ".3f"),
)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # `\\` would take them as arguments.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def format_csv(rows: Sequence[AggregateMetrics]) -> bytes:
    """Format `rows` at full precision. An unknown value is an empty cell."""
    writer = csv.writer(buffer := StringIO())
    writer.writerow(_CSV_COLUMNS)
    writer.writerows([getattr(row, column) for column in _CSV_COLUMNS] for row in rows)
    return buffer.getvalue().encode()


def format_markdown(summary: BenchmarkSummary) -> bytes:
    """Format the PSNR and SSIM of `summary` by rate, with each column's best in bold."""
    rates = map(format_rate, summary.sampling_rates)
    headings = [f"{rate} {metric}" for rate in rates for metric in ("PSNR", "SSIM")]
    lines = [["Method", *headings], ["---", *["---:"] * len(headings)]]
    for label, cells in build_table_rows(summary):
        values = [f"**{text}**" if is_best else text for text, is_best in cells]
        lines.append([re.sub(r"[\\`*_\[\]<>|~$&]", r"\\\g<0>", label), *values])
    markdown = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return (f"{markdown}\n{summary.warning}\n" if summary.warning else markdown).encode()


def format_latex(summary: BenchmarkSummary) -> bytes:
    """Format the table of `format_markdown` as a `tabular` that requires no package."""
    rates = [format_rate(rate).translate(_LATEX_ESCAPES) for rate in summary.sampling_rates]
    header = [
        ["", *(rf"\multicolumn{{2}}{{c}}{{{rate}}}" for rate in rates)],
        ["Method", *["PSNR", "SSIM"] * len(rates)],
    ]
    body = []
    for label, cells in build_table_rows(summary):
        values = [rf"\textbf{{{text}}}" if is_best else text for text, is_best in cells]
        body.append([label.translate(_LATEX_ESCAPES), *values])
    lines = [rf"\begin{{tabular}}{{l{'rr' * len(rates)}}}", r"\hline"]
    for section in (header, body):
        lines += [*(" & ".join(row) + r" \\" for row in section), r"\hline"]
    if summary.warning:
        lines.append(rf"\multicolumn{{{len(header[0])}}}{{l}}{{{summary.warning}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""]).encode()


def build_terminal_table(summary: BenchmarkSummary) -> Table:
    """Build a table with a section for each rate and a row for each method."""
    table = Table("Rate", "Method", title=Text(summary.title), box=box.HORIZONTALS)
    for heading, _, _ in _TERMINAL_COLUMNS:
        table.add_column(heading, justify="right")
    if summary.published:
        table.caption = "Rows with PSNR alone are published results."
    for rate in summary.sampling_rates:
        for method in summary.methods:
            if rate not in method.results:
                continue
            cells = [
                "" if (value := method.get_values(field).get(rate)) is None else f"{value:{spec}}"
                for _, field, spec in _TERMINAL_COLUMNS
            ]
            rate_label, style = ("", "") if method.is_published else (format_rate(rate), "bold")
            table.add_row(rate_label, Text(method.label), *cells, style=style)
        table.add_section()
    return table
