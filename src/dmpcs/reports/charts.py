"""Line charts as inline SVG."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import cycle

from markupsafe import Markup

_COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#000000", "#7f7f7f", "#882255", "#999933"),
)
_STYLE = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",  # Text stays searchable.
    "svg.hashsalt": "dmpcs",  # Element ids are reproducible.
    "text.parse_math": False,  # A label may contain "$".
}
_AXES_SIZE_INCHES = (5.6, 3.4)


@dataclass(frozen=True)
class Series:
    """One line of a chart, as (x, y) points in drawing order."""

    label: str
    points: Sequence[tuple[float, float]] = ()
    dashed: bool = False
    horizontal_lines: Sequence[float] = ()
    """y values whose x is unknown, drawn across the chart."""


@dataclass(frozen=True)
class Chart:
    """A line chart. With `integer_x`, the x ticks are integers."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    logarithmic_x: bool = False
    integer_x: bool = False


def render_svg(chart: Chart) -> Markup:
    """Return `chart` as an `<svg>` element for an HTML document, omitting empty series."""
    from matplotlib import style, ticker  # Slow to import.
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    # The browser renders the text, so glyphs that Matplotlib's font lacks are no problem.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=_AXES_SIZE_INCHES)
        axes = figure.add_axes((0, 0, 1, 1), xlabel=chart.x_label, ylabel=chart.y_label)
        legend_labels: dict[Line2D, str] = {}
        for series, color in zip(chart.series, cycle(_COLORS)):
            lines = [axes.axhline(y, color=color, linestyle=":") for y in series.horizontal_lines]
            if series.points:
                line_format = "o--" if series.dashed else "o-"
                lines += axes.plot(*zip(*series.points, strict=True), line_format, color=color)
            legend_labels |= dict.fromkeys(lines[:1], series.label)
        if chart.logarithmic_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        if chart.integer_x:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        handles, labels = zip(*legend_labels.items(), strict=True)
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(0, -0.15), ncols=2)
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer := StringIO(), format="svg", bbox_inches="tight", metadata=metadata)
    # HTML needs neither the XML prolog nor namespace declarations.
    return Markup(re.sub(r'(?s)^.*?(?=<svg)| xmlns(:xlink)?="[^"]*"', "", buffer.getvalue()))
