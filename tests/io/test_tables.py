import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from dmpcs import DmpcsError
from dmpcs.io.arrays import read_array

VALUES = np.random.default_rng(0).normal(0, 900, (20, 2)).round(2)
COUNTS = np.random.default_rng(0).uniform(11_100, 11_999, 20).round(1)

pytestmark = pytest.mark.usefixtures("working_directory")


def format_rows(template, values=VALUES):
    """Format each row with its cells `a` and `b`, its index `i`, `n` = i + 1 and a time `t`."""
    return "".join(
        template.format(a=a, b=b, i=index, n=index + 1, t=index / 100) + "\n"
        for index, (a, b) in enumerate(values)
    )


def format_counts(template, counts=COUNTS):
    return format_rows(template, np.c_[counts, counts])


def read_text(content, name="", **options):
    Path("y.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_array(f"y.csv:{name}" if name else "y.csv", "measurements", **options)


def use_decimal_commas(text):
    return text.translate(str.maketrans(".,", ",."))


PLAIN = format_rows("{a},{b}")
LABVIEW_PREAMBLE = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nTime\t10:14:02.25\n"
    "***End_of_Header***\t\n\t\nChannels\t2\t\t\nSamples\t20\t20\t\nX0\t0.0E+0\t0.0E+0\t\n"
    "Delta_X\t0.01\t0.01\t\n***End_of_Header***\t\t\t\nX_Value\tCH1\tCH2\tComment\n"
)
TABLES_WITH_HEADINGS = {
    "metadata": "Source,CH2\nTIME,CH1,CH2\n" + format_rows("{t},{a},{b}"),
    "full-width metadata": "Source,CH2,CH1\nTIME,CH1,CH2\n" + format_rows("{t},{a},{b}"),
    "long preamble": "Record Length,20\n" * 50 + "TIME,CH1,CH2\n" + format_rows("{t},{a},{b}"),
    "units row": "Time,CH1,CH2\n(ms),(V),(V)\n\n" + format_rows("{t},{a},{b}"),
    "Rigol": "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6e-3,1e-5\n"
    + format_rows("{i},{a},{b},"),
    "LabVIEW": LABVIEW_PREAMBLE + format_rows("{t}\t{a}\t{b}"),
    "LabVIEW without time": LABVIEW_PREAMBLE + format_rows("\t{a}\t{b}"),
    "heading with unit": "Time (s) CH1 CH2\n" + format_rows("{t} {a} {b}"),
    "heading with space": "Elapsed time   CH1   CH2\n" + format_rows("{t}   {a}   {b}"),
    "R": '"CH1" "CH2"\n' + format_rows('"{n}" {a} {b}'),
    "savetxt": "# CH1 CH2\n" + format_rows("{a} {b}"),
    "counter and clock": "n,time,CH1,CH2\n" + format_rows("{i},{t},{a},{b}"),
    "timestamps": "date,CH1,CH2\n" + format_rows("2026-01-05 10:00:{i:02},{a},{b}"),
    "empty first column": ",CH1,CH2\n" + format_rows(",{a},{b}"),
}
TABLES = TABLES_WITH_HEADINGS | {
    "plain": PLAIN,
    "title, CRLF, BOM": f"Run 3; 25 C,\nplus,minus\n{PLAIN},\n\n".replace("\n", "\r\n").encode(
        "utf-8-sig"
    ),
    "decimal commas": (
        "Messung (µV);;\n\nA;B;\n" + use_decimal_commas(format_rows("{a:,};{b:,}"))
    ).encode("cp1252"),
    "tabs in UTF-16": use_decimal_commas(format_rows("{a}\t{b}")).encode("utf-16"),
    "quoted": format_rows('"{a}","{b}"').replace(".", ","),
    "quoted with grouping": format_rows('"{a:,}","{b:,}"'),
    "pandas index": ",0,1\n" + format_rows("{i},{a},{b}"),
    "pandas header": "0,1\n" + PLAIN,
    "settings": "Exposure,10\nGain,2\n" + PLAIN,
    "setting above clock": "Interval,0.01,0.01\n" + format_rows("{t},{a},{b}"),
    "clocks in any column": format_rows("{a},{t},{b},{n}"),
    "clock with repeats": format_rows("{t:.2f},{a},{b}").replace("0.05,", "0.04,"),
    "notes column": "a,b,note\n" + format_rows("{a},{b},checked"),
    "serial dates": "date,a,b\n" + format_rows("46037,{a},{b}"),
    "time of day, decimal commas": use_decimal_commas(format_rows("10:00:{i:02} {a} {b}")),
    "space grouping": format_rows("{i},{a:_},{b:_}").replace("_", " "),
    "footer": PLAIN + "\nEnd of data\n",
    "double spacing": PLAIN.replace("\n", "\n\n"),
    "spacer row": format_rows("{i},{a},{b}").replace("\n7,", "\n,,\n7,"),
    "Tektronix": "Record Length,20,," + format_rows(",,,{t},{a},{b}")[3:],
}


@pytest.mark.parametrize("form", TABLES)
def test_table_is_read_without_preamble_counters_and_clocks(form):
    np.testing.assert_array_equal(read_text(TABLES[form], allow_missing=True), VALUES)


@pytest.mark.parametrize("form", TABLES_WITH_HEADINGS)
def test_heading_selects_its_column(form):
    for index, name in enumerate(["CH1", "ch2"]):
        np.testing.assert_array_equal(read_text(TABLES[form], name), VALUES[:, [index]])


def test_column_is_selected_by_number_or_by_heading_with_colon():
    text = "Monday\nstatus,in: volts\nOK,1.5\nOK,-2\n"
    for name in ("in: volts", "2"):
        assert read_text(text, name).tolist() == [[1.5], [-2]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("V\n3,5\n2,07\n1,25\n4,05", [[3.5], [2.07], [1.25], [4.05]]),
        ("plus,minus\n3,5\n2,7", [[3, 5], [2, 7]]),
        ("plus,minus\n11,518.4\n11,620.1", [[11, 518.4], [11, 620.1]]),
        ('"volts"\n"1.5"\n"2"', [[1.5], [2]]),
        ("11,518.4\n12,018.0", [[11518.4], [12018]]),
        ("11.518,4\n12.018,05", [[11518.4], [12018.05]]),
        ("11 518\n12 018", [[11518], [12018]]),
        ("11\xa0518\n11\xa0620", [[11518], [11620]]),
        ("1,518.4\n20.5\n-3.5\n7.25", [[1518.4], [20.5], [-3.5], [7.25]]),
        ("1 518\n20\n-3\n7", [[1518], [20], [-3], [7]]),
        ("1.5\n  \n2.5", [[1.5], [2.5]]),
        ("time,v\n0,5.5\n1,2.5", [[5.5], [2.5]]),
        ("1.5\n2.5\n\n3.5\n4.5\n\n5.5\n6.5", [[1.5], [2.5], [3.5], [4.5], [5.5], [6.5]]),
    ],
)
def test_short_table_has_expected_values(text, expected):
    assert read_text(text).tolist() == expected


def test_other_columns_resolve_decimal_mark_of_selected_column():
    assert read_text("t;v\n0,5;11.613\n1,5;12.076", "v").tolist() == [[11613], [12076]]


def test_two_columns_resolves_integer_pairs():
    assert read_text("3,5\n2,7", two_columns=True).tolist() == [[3, 5], [2, 7]]


@pytest.mark.parametrize("delimiter", [",", " "])
def test_three_digit_channels_and_sparse_matrix_keep_all_columns(delimiter):
    for array in (np.random.default_rng(0).integers(100, 256, (200, 3)), np.eye(16, dtype=int)):
        np.savetxt("y.csv", array, "%d", delimiter)
        np.testing.assert_array_equal(read_array("y.csv", "measurements"), array)


def test_keep_counters_preserves_increasing_columns():
    actual = read_text(format_rows("{i},{a}"), keep_counters=True)
    np.testing.assert_array_equal(actual, np.c_[np.arange(20), VALUES[:, 0]])


@pytest.mark.parametrize("cell", ["", '""', "NaN", "n/a", "#N/A", "#####", "-"])
@pytest.mark.parametrize("template", ["{a}", "{i},{a}", "{a},{b}"])
@pytest.mark.parametrize("index", [0, 7])
def test_missing_cell_is_nan_at_its_index(cell, template, index):
    if not (cell or index or "," in template):
        index = 1  # A blank line below the header is spacing.
    if cell == "-" and not index and template == "{a}":
        index = 1  # A dash below the header may be a unit, and is rejected.
    header = template.format(a="a", b="b", i="n")
    text = f"{header}\n{format_rows(template)}".replace(str(VALUES[index, 0]), cell)
    expected = VALUES[:, : 1 + ("b" in template)].copy()
    expected[index, 0] = np.nan
    np.testing.assert_array_equal(read_text(text, allow_missing=True), expected)
    with pytest.raises(DmpcsError, match=f"line {index + 2} has"):
        read_text(text)


def test_complex_cells_require_allow_complex():
    for text in ("1+2i\n3-1i", " (1+2j)\n (3-1j)"):
        assert read_text(text, allow_complex=True).tolist() == [[1 + 2j], [3 - 1j]]
        with pytest.raises(DmpcsError, match="complex"):
            read_text(text)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("3,5\n2,7", "", "two integers or one number with a decimal comma"),
        ('"1,234"\t5\n"2,100"\t7', "", "decimals or thousands"),
        (format_counts("{a:,}"), "", "grouped digits"),
        ("counts\n" + format_counts("{a:,.0f}"), "", "grouped digits"),
        (format_counts("{a:,.0f}").replace(",", " "), "", "grouped digits"),
        ("11.518,4\n12.018,0", "", "grouped digits"),
        (format_counts("{t},{a:,}"), "", "grouped digits"),
        ("1\n2\noverload\n4", "", "line 3 has 'overload'"),
        ("volts\noverload\n2\n3", "", "line 2 has 'overload'"),
        ("volts\nabout 1.5\n2\n3", "", "line 2 has 'about 1.5'"),
        ("a,b\n-,-\n" + PLAIN, "", "units or missing values"),
        ("t,a,b\n,-,-\n" + format_rows("10:00,{a},{b}"), "", "units or missing values"),
        (format_rows("{i},V={a}"), "", "FILE:NAME"),
        ("347\n1.290\n448", "", "decimals or thousands"),
        ("abc,1.5\n" + PLAIN, "", "line 1 has 'abc'"),
        ("1 2\n3 4\n5", "", "line 3 has 1 values, expected 2"),
        ("1.5,2.5,3.5\n" + PLAIN, "", "line 1 has 3 values, expected 2"),
        ("1\ninf\n3", "", "element 2 is infinite"),
        (format_rows("{i},{a} V"), "", "FILE:NAME"),
        ("", "", "empty"),
        ("n,v\n" + format_rows("{i},{a}") + "Mean,5.2", "v", "line 22 has 'Mean'"),
        ("n,CH1\n" + format_rows("{n},{a},{b}"), "CH1", "'CH1' is ambiguous"),
        ("Time, s,CH1,CH2\n" + format_rows("{t},{a},{b}"), "CH1", "'CH1' is ambiguous"),
        ("Elapsed time CH1 CH2\n" + format_rows("{t} {a} {b}"), "CH1", "'CH1' is ambiguous"),
        ("Source,CH2\nTIME,CH1\n" + format_rows("{t},{a}"), "CH2", "one of 'TIME', 'CH1'"),
        ("V,V\n" + PLAIN, "V", "several columns 'V'"),
        (PLAIN, "3", "from 1 to 2"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_table_is_rejected_with_cause(text, name, message):
    with pytest.raises(DmpcsError, match=f"y.csv: .*{message}"):
        read_text(text, name, allow_missing=True)


def test_workbook_sheet_and_column_are_selected():
    workbook = openpyxl.Workbook()
    workbook.active.title = "Run 1"
    rows = [[datetime.datetime(2026, 1, 5, 10, 0, i), *row] for i, row in enumerate(VALUES)]
    rows[7][2] = None
    for row in [["Experiment"], [], ["time", "plus", "minus"], *rows]:
        workbook.active.append(row)
    notes = workbook.create_sheet("Notes")
    workbook.save("y.xlsx")
    expected = VALUES.copy()
    expected[7, 1] = np.nan
    np.testing.assert_array_equal(read_array("y.xlsx", "y", allow_missing=True), expected)
    np.testing.assert_array_equal(read_array("y.xlsx:plus", "y"), VALUES[:, :1])
    notes.append([1.5])
    workbook.save("y.xlsx")
    np.testing.assert_array_equal(read_array("y.xlsx:Run 1/plus", "y"), VALUES[:, :1])
    with pytest.raises(DmpcsError, match="from Run 1, Notes"):
        read_array("y.xlsx", "y")


def test_one_corrupt_byte_never_raises_unexpected_error_or_drops_several_rows():
    random, contents = np.random.default_rng(0), list(TABLES.values())
    rejection_count = 0
    for trial in range(300):
        content = contents[trial % len(contents)]
        corrupt = bytearray(content.encode() if isinstance(content, str) else content)
        corrupt[random.integers(len(corrupt))] = random.choice(list(b'\0\n",;\t e-#\xff'))
        try:
            assert abs(len(read_text(bytes(corrupt))) - len(VALUES)) <= 1
        except DmpcsError as error:
            rejection_count += isinstance(error.__cause__, DmpcsError) or 1000
    assert 0 < rejection_count < 300
