"""The HTML report of a benchmark."""

from collections.abc import Iterable, Sequence

from dmpcs.reports.charts import Chart, Series
from dmpcs.reports.gallery import Panel, arrange_panels
from dmpcs.reports.html import render_template
from dmpcs.reports.summary import BenchmarkSummary, MethodSummary, build_table_rows, format_rate


def _build_rate_series(method: MethodSummary, field: str) -> Series:
    points = [(100 * rate, value) for rate, value in method.get_values(field).items()]
    return Series(method.label, points, dashed=method.is_published)


def _build_time_series(method: MethodSummary) -> Series:
    psnr, seconds = method.get_values("psnr"), method.get_values("seconds")
    if not seconds:
        return Series(f"{method.label} (time unknown)", horizontal_lines=list(psnr.values()))
    return Series(method.label, [(seconds[rate], psnr[rate]) for rate in seconds])


def _build_charts(methods: Sequence[MethodSummary]) -> list[Chart]:
    charts = [
        Chart(
            f"{field.upper()} against sampling rate",
            "Sampling rate (%)",
            y_label,
            [_build_rate_series(method, field) for method in methods],
            logarithmic_x=True,
        )
        for field, y_label in (("psnr", "PSNR (dB)"), ("ssim", "SSIM"))
    ]
    series = [_build_time_series(method) for method in methods if not method.is_published]
    title = "PSNR against time, at each rate"
    return [*charts, Chart(title, "Seconds", "PSNR (dB)", series, logarithmic_x=True)]


def render_benchmark_report(summary: BenchmarkSummary, panels: Iterable[Panel]) -> bytes:
    """Render the means of `summary`, the `panels` side by side, and each image's metrics."""
    return render_template(
        "benchmark.html",
        summary.title,
        _build_charts(summary.methods),
        summary=summary,
        table_rows=build_table_rows(summary),
        gallery=arrange_panels(panels),
        format_rate=format_rate,
    )
