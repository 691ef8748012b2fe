"""Metrics by image, and their means over a dataset. Field names are those of the JSON report."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np


@dataclass(frozen=True, kw_only=True)
class _Metrics:
    rate: float
    """The nominal sampling rate."""
    method: str
    preset: str | None = None
    external: bool = False
    """Whether another program made the images, so that `true_rate` and `seconds` are unknown."""
    true_rate: float | None = None
    psnr: float
    ssim: float
    seconds: float | None = None

    @property
    def label(self) -> str:
        """The method's name in tables and charts."""
        if self.external:
            return self.method
        return " ".join(filter(None, ["dmpcs", self.method, self.preset]))


@dataclass(frozen=True, kw_only=True)
class ImageMetrics(_Metrics):
    """The metrics of one image, at one sampling rate, by one method."""

    name: str
    estimated_psnr: float | None = None


@dataclass(frozen=True, kw_only=True)
class AggregateMetrics(_Metrics):
    """Means over the dataset, at one sampling rate, by one method."""

    estimate_miss: float | None
    """The median absolute error of `estimated_psnr`, in dB."""
    pictures: list[ImageMetrics]


@dataclass(frozen=True, eq=False)
class ScoredImage:
    """A method's output and its reference, both full-range HxW or HxWx3, with their metrics."""

    metrics: ImageMetrics
    pixels: np.ndarray
    reference: np.ndarray


def _compute_optional_mean(values: Iterable[float | None]) -> float | None:
    known_values = [value for value in values if value is not None]
    return fmean(known_values) if known_values else None


def _aggregate_group(group: Iterable[ImageMetrics]) -> AggregateMetrics:
    images = sorted(group, key=lambda image: Path(image.name))
    estimate_errors = [
        abs(image.estimated_psnr - image.psnr)
        for image in images
        if image.estimated_psnr is not None
    ]
    return AggregateMetrics(
        rate=images[0].rate,
        method=images[0].method,
        preset=images[0].preset,
        external=images[0].external,
        true_rate=_compute_optional_mean(image.true_rate for image in images),
        psnr=fmean(image.psnr for image in images),
        ssim=fmean(image.ssim for image in images),
        seconds=_compute_optional_mean(image.seconds for image in images),
        estimate_miss=median(estimate_errors) if estimate_errors else None,
        pictures=images,
    )


def aggregate_metrics(image_metrics: Iterable[ImageMetrics]) -> list[AggregateMetrics]:
    """Return one row for each rate, method and preset, with external methods last in each rate.

    An image counts once in a row, even if `auto` resolved to a method that also ran by name.
    """
    groups = defaultdict[tuple[float, bool, str], dict[str, ImageMetrics]](dict)
    for metrics in image_metrics:
        groups[metrics.rate, metrics.external, metrics.label][metrics.name] = metrics
    rows = [_aggregate_group(group.values()) for group in groups.values()]
    rates = [row.rate for row in rows]
    return sorted(rows, key=lambda row: (rates.index(row.rate), row.external))
