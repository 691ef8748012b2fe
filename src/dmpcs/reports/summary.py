"""A benchmark's means by method and sampling rate, which every table and chart presents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dmpcs.benchmark.config import BenchmarkConfig
from dmpcs.benchmark.dataset import DatasetImage
from dmpcs.benchmark.scores import AggregateMetrics
from dmpcs.reports.published_results import (
    DATASET_IMAGE_COUNTS,
    PublishedResult,
    get_published_results,
)

_DECIMAL_COUNTS = {"psnr": 2, "ssim": 4}


@dataclass(frozen=True)
class MethodSummary:
    """One method's results, by sampling rate."""

    label: str
    results: Mapping[float, AggregateMetrics | PublishedResult]
    is_published: bool = False

    def get_values(self, field: str) -> dict[float, float]:
        """Return the known values of `field`, such as `psnr`, by increasing rate."""
        values = {rate: getattr(self.results[rate], field, None) for rate in sorted(self.results)}
        return {rate: value for rate, value in values.items() if value is not None}


@dataclass(frozen=True)
class BenchmarkSummary:
    """The measured and the published results on one dataset."""

    title: str
    rows: Sequence[AggregateMetrics]
    published: Sequence[PublishedResult]
    warning: str | None
    """Why `published` is not comparable with `rows`."""

    @property
    def sampling_rates(self) -> list[float]:
        return sorted({row.rate for row in self.rows})

    @property
    def methods(self) -> list[MethodSummary]:
        """The results by method: dmpcs, then external, then published."""
        measured = defaultdict[tuple[str, bool], dict[float, AggregateMetrics]](dict)
        for row in self.rows:
            measured[row.label, row.external][row.rate] = row
        published = defaultdict[str, dict[float, PublishedResult]](dict)
        for result in self.published:
            suffix = " (published)" if (result.method, True) in measured else ""
            published[result.method + suffix][result.rate] = result
        return [
            *(MethodSummary(label, results) for (label, _), results in measured.items()),
            *(MethodSummary(*item, is_published=True) for item in published.items()),
        ]


class Cell(NamedTuple):
    """A formatted value, which is empty if unknown, and whether it is its column's highest."""

    text: str
    is_best: bool


def format_rate(sampling_rate: float) -> str:
    """Format `sampling_rate` as a percentage, such as `10%`."""
    return f"{100 * sampling_rate:g}%"


def summarize_benchmark(
    dataset_name: str,
    images: Sequence[DatasetImage],
    config: BenchmarkConfig,
    rows: Sequence[AggregateMetrics],
) -> BenchmarkSummary:
    """Combine `rows`, measured on `images` under `config`, with any matching published results."""
    operator, protocol = config.operator.kind, config.protocol
    title = f"{dataset_name}: {len(images)} images, {operator} operator, {protocol.scale} scale"
    if protocol.ssim_window == "gaussian":
        title += ", Gaussian SSIM"
    published, warning, key = [], None, dataset_name.lower()
    is_gray = all(len(image.shape) == 2 for image in images)
    if operator == "spectral" and not config.noise_std and is_gray:
        published = get_published_results(key, protocol.scale, {row.rate for row in rows})
    if published and len(images) != (expected_count := DATASET_IMAGE_COUNTS[key]):
        warning = f"Not comparable: the published results are means over {expected_count} images."
    return BenchmarkSummary(title, rows, published, warning)


def _build_column(summary: BenchmarkSummary, rate: float, field: str) -> list[Cell]:
    texts, ranked_texts = [], []
    for method in summary.methods:
        value = method.get_values(field).get(rate)
        text = "" if value is None else f"{value:.{_DECIMAL_COUNTS[field]}f}"
        texts.append(text)
        ranked_texts.append("" if method.is_published and summary.warning else text)
    best_text = max(filter(None, ranked_texts), key=float)  # Values that print equal are tied.
    return [
        Cell(text, ranked == best_text) for text, ranked in zip(texts, ranked_texts, strict=True)
    ]


def build_table_rows(summary: BenchmarkSummary) -> list[tuple[str, Sequence[Cell]]]:
    """Return each method's label, with a PSNR and an SSIM cell for each sampling rate."""
    columns = [
        _build_column(summary, rate, field)
        for rate in summary.sampling_rates
        for field in _DECIMAL_COUNTS
    ]
    labels = [method.label for method in summary.methods]
    return list(zip(labels, zip(*columns, strict=True), strict=True))
