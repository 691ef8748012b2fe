"""Other methods' published mean PSNR, each with its own designed or learned operator.

docs/results.md gives the sources for Set11, and docs/benchmarking.md those for BSD68.
"""

from collections.abc import Collection
from dataclasses import dataclass

DATASET_IMAGE_COUNTS = {"set11": 11, "bsd68": 68}
_SAMPLING_RATES = (0.01, 0.04, 0.1, 0.25, 0.5)
_PSNR: dict[tuple[str, str], dict[str, tuple[float | None, ...]]] = {
    ("set11", "full"): {
        "DMP-DUN (best, less 1.32 dB)": (22.00, 27.35, 31.90, 36.97, 41.67),
        "IDM": (None, None, 32.92, None, 42.48),
        "ProxUnroll": (22.76, 28.30, 32.55, 37.35, 41.97),
        "PCNet": (None, None, 32.24, None, 42.71),
        "CPP-Net": (22.19, 27.23, 31.27, 36.35, 41.39),
        "OPINE-Net+": (20.02, 25.52, 29.81, 34.81, None),
    },
    ("set11", "studio"): {
        "DMP-DUN+ 4-step": (23.32, 28.67, 33.22, 38.29, 42.82),
        "DMP-DUN+ 2-step": (23.18, 28.25, 32.63, 37.58, 42.06),
        "DMP-DUN 10-step": (23.32, 28.20, 32.51, 37.92, 42.99),
    },
    ("bsd68", "full"): {
        "ProxUnroll": (23.53, 26.54, 29.43, 33.77, None),
        "PCNet/IDM (480x288 crops)": (None, None, None, None, 39.57),
    },
}


@dataclass(frozen=True)
class PublishedResult:
    """One method's mean PSNR in dB at one sampling rate."""

    rate: float
    method: str
    psnr: float


def get_published_results(
    dataset_name: str, scale: str, sampling_rates: Collection[float]
) -> list[PublishedResult]:
    """Return the results for lowercase `dataset_name` on `scale`, at any of `sampling_rates`."""
    return [
        PublishedResult(rate, method, psnr)
        for method, values in _PSNR.get((dataset_name, scale), {}).items()
        for rate, psnr in zip(_SAMPLING_RATES, values, strict=True)
        if psnr is not None and rate in sampling_rates
    ]
