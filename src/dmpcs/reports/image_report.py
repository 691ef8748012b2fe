"""The HTML report of one reconstruction."""

import numpy as np

from dmpcs.errors import escape_control_characters
from dmpcs.io.image_encoding import compute_display_range
from dmpcs.numerics.metrics import fit_gain_and_offset
from dmpcs.reports.charts import Chart, Series
from dmpcs.reports.html import encode_data_uri, find_zoom_window, is_unit_range, render_template
from dmpcs.results import Result
from dmpcs.scoring import ReconstructionRequest

_MAX_IMAGE_SIZE = 768
_MAX_ZOOM_SIZE = 256
_ERROR_QUANTILE = 0.999
STD_CAPTION = "Uncertainty (standard deviation)"


def compute_max_magnitude(magnitudes: np.ndarray) -> float:
    """Return the positive value to display as white in a map of errors."""
    return float(np.quantile(magnitudes, _ERROR_QUANTILE)) or 1.0


def format_caption(name: str, result: Result) -> str:
    """Return `name`, with the PSNR of `result` if it has one."""
    return name if result.psnr is None else f"{name}: {result.psnr:.2f} dB"


def select_metadata(result: Result) -> dict[str, object]:
    """Return the scalar report fields of `result` that have a value."""
    fields = (result.report() | {"corrections": "; ".join(result.corrections) or None}).items()
    return {key: value for key, value in fields if not isinstance(value, list | None)}


def _build_panels(
    request: ReconstructionRequest, linear: Result, result: Result
) -> list[tuple[str, str, str]]:
    """Return each panel's caption, and the data URIs of its full image and its zoom."""
    reference, is_uncalibrated = request.reference, request.measurement.own_units
    images = [linear.image, result.image]
    captions = [format_caption("Linear estimate", linear), format_caption("Result", result)]
    if reference is not None:
        if is_uncalibrated:
            images = [fit_gain_and_offset(image, reference) for image in images]
        images.insert(0, reference)
        captions.insert(0, "Reference")
    window = find_zoom_window(images[-1] - images[-2], _MAX_ZOOM_SIZE)
    shows_full_scale = is_unit_range(images[0]) and not is_uncalibrated
    black, white = (0, 1) if shows_full_scale else compute_display_range(images[-1])
    normalized = [(image - black) / (white - black) for image in images]
    error = None if reference is None else np.abs(images[-1] - reference)
    for name, values in (("Error", error), (STD_CAPTION, result.std)):
        if values is not None:
            magnitude = np.atleast_3d(values).mean(2)
            max_magnitude = compute_max_magnitude(magnitude)
            normalized.append(magnitude / max_magnitude)
            captions.append(f"{name}: white is {max_magnitude:.2g}")
    return [
        (
            caption,
            encode_data_uri(image, _MAX_IMAGE_SIZE),
            encode_data_uri(image[window], _MAX_ZOOM_SIZE),
        )
        for caption, image in zip(captions, normalized, strict=True)
    ]


def _build_charts(result: Result) -> list[Chart]:
    def get_points(field: str) -> list[tuple[float, float]]:
        points = [(record.step, getattr(record, field)) for record in result.steps]
        return [(step, value) for step, value in points if value is not None]

    noise_series = [
        Series("Predicted", get_points("sigma_predicted"), dashed=True),
        Series("Measured", get_points("sigma_measured")),
    ]
    psnr_series = [Series(result.method, get_points("psnr"))]
    return [
        Chart("Noise at the denoiser's input", "Step", "Sigma", noise_series, integer_x=True),
        Chart("PSNR by step", "Step", "PSNR (dB)", psnr_series, integer_x=True),
    ]


def render_image_report(
    name: str, request: ReconstructionRequest, linear: Result, result: Result
) -> bytes:
    """Render the reference, the linear estimate, the result, its error maps, and the steps.

    Args:
        name: The report's title.
        request: The measurement, and the reference image if there is one.
        linear: The result of the `linear` method on `request`.
        result: The result to report.
    """
    return render_template(
        "image.html",
        escape_control_characters(name),
        _build_charts(result),
        panels=_build_panels(request, linear, result),
        metadata=select_metadata(result),
    )
