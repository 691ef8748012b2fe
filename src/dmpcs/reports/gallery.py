"""The benchmark report's side-by-side images, at a bounded file size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from dmpcs.benchmark.scores import ImageMetrics, ScoredImage
from dmpcs.io.image_encoding import compute_display_range
from dmpcs.reports.html import encode_data_uri, find_zoom_window, is_unit_range

MAX_GALLERY_BYTES = 8_000_000
_MAX_PANEL_COUNT = 256
_MAX_OVERVIEW_SIZE = 256
_MAX_ZOOM_SIZE = 64


@dataclass(frozen=True)
class Panel:
    """One image as two data URIs: a JPEG overview, and a lossless crop at native resolution."""

    overview: str
    zoom: str
    zoom_box: tuple[float, float, float, float]
    """The crop's top, left, height and width, in percent of the image."""
    metrics: ImageMetrics
    is_reference: bool


def select_gallery_images(names: Sequence[str], rate_count: int, method_count: int) -> set[str]:
    """Return as many evenly spaced `names` as the panel limit allows, and at least one."""
    max_count = max(1, _MAX_PANEL_COUNT // (rate_count * (method_count + 1)))
    indices = np.linspace(0, len(names) - 1, min(max_count, len(names))).round().astype(int)
    return set(np.take(sorted(names), indices).tolist())


def build_panels(scored: ScoredImage) -> tuple[Panel, Panel]:
    """Return the panels of the reference image and of the method's output.

    The zoom window and the display range depend on the reference alone, so they favor no method.
    """
    reference = scored.reference
    gradients = [
        np.diff(reference, axis=axis, prepend=reference.take([0], axis)) for axis in (0, 1)
    ]
    window = rows, columns = find_zoom_window(np.hypot(*gradients), _MAX_ZOOM_SIZE)
    height, width = reference.shape[:2]
    zoom_box = (
        100 * rows.start / height,
        100 * columns.start / width,
        100 * (rows.stop - rows.start) / height,
        100 * (columns.stop - columns.start) / width,
    )
    black, white = (0, 1) if is_unit_range(reference) else compute_display_range(reference)

    def build_panel(pixels: np.ndarray, is_reference: bool) -> Panel:
        normalized = (pixels - black) / (white - black)
        overview = encode_data_uri(normalized, _MAX_OVERVIEW_SIZE, "jpeg")
        zoom = encode_data_uri(normalized[window], _MAX_ZOOM_SIZE)
        return Panel(overview, zoom, zoom_box, scored.metrics, is_reference)

    return build_panel(reference, is_reference=True), build_panel(scored.pixels, is_reference=False)


def arrange_panels(panels: Iterable[Panel]) -> list[list[Panel]]:
    """Return a row for each image and rate: the reference, then dmpcs, then external methods.

    Rows beyond `MAX_GALLERY_BYTES` are dropped.
    """
    groups = defaultdict[tuple[str, float], dict[tuple[bool, str], Panel]](dict)
    for panel in sorted(panels, key=lambda panel: (not panel.is_reference, panel.metrics.external)):
        metrics = panel.metrics
        column = (False, "") if panel.is_reference else (metrics.external, metrics.label)
        groups[metrics.name, metrics.rate][column] = panel
    rows = [list(groups[key].values()) for key in sorted(groups)]
    totals = accumulate(sum(len(panel.overview) + len(panel.zoom) for panel in row) for row in rows)
    return [row for row, total in zip(rows, totals, strict=True) if total <= MAX_GALLERY_BYTES]
