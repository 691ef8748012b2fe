"""Building blocks of the self-contained HTML reports."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any, Literal

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dmpcs.reports.charts import Chart, render_svg

_ZOOM_FACTOR = 4


def render_template(name: str, title: str, charts: Sequence[Chart], **context: Any) -> bytes:
    """Render the template `name`, which extends base.html, as UTF-8. Empty charts are omitted."""
    environment = Environment(
        loader=PackageLoader("dmpcs.reports"), autoescape=True, undefined=StrictUndefined
    )
    rendered_charts = [
        (chart.title, render_svg(chart))
        for chart in charts
        if any(series.points for series in chart.series)
    ]
    template = environment.get_template(name)
    return template.render(title=title, charts=rendered_charts, **context).encode()


def is_unit_range(pixels: np.ndarray) -> bool:
    """Return whether 0..1 is a suitable display range for `pixels`, allowing for overshoot."""
    return bool(pixels.min() > -1 and pixels.max() < 2)


def encode_data_uri(
    pixels: np.ndarray, max_size: int, image_format: Literal["png", "jpeg"] = "png"
) -> str:
    """Encode an HxW or HxWx3 image in 0..1 at 8 bits, reduced to `max_size` pixels a side."""
    image = Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8))
    image.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
    image.save(buffer := BytesIO(), image_format, quality=90)
    return f"data:image/{image_format};base64,{b64encode(buffer.getvalue()).decode()}"


def find_zoom_window(difference: np.ndarray, max_size: int) -> tuple[slice, slice]:
    """Return the rows and columns of the window where an HxW or HxWxC array has the most energy.

    The window spans a quarter of each dimension, and at most `max_size` pixels.
    """
    from scipy.ndimage import uniform_filter  # Slow to import.

    energy = np.square(np.atleast_3d(difference), dtype=np.float64).sum(2)
    height, width = (min(max(1, size // _ZOOM_FACTOR), max_size) for size in energy.shape)
    # This origin indexes each window by its top left pixel.
    means = uniform_filter(energy, (height, width), origin=(-(height // 2), -(width // 2)))
    means = means[: len(energy) - height + 1, : energy.shape[1] - width + 1]
    top, left = np.unravel_index(means.argmax(), means.shape)
    return slice(top, top + height), slice(left, left + width)
