"""PSNR and SSIM by the field's protocol: the result is clipped, but not rounded or cropped."""

import math
from typing import Literal

import numpy as np

MAX_PSNR = 200.0
"""The PSNR of an exact match in dB, since JSON has no infinity."""

SsimWindow = Literal["uniform", "gaussian"]
_SSIM_WINDOW_SIZES = {"uniform": 7, "gaussian": 11}


def clip_to_reference_range(result: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Clip `result` to 0..1, extended to the range of a floating-point `reference`."""
    return result.astype(np.float64).clip(min(reference.min(), 0), max(reference.max(), 1))


def fit_gain_and_offset(result: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `gain * result + offset`, fitted by least squares to `reference` of the same shape."""
    centered = result - result.mean(dtype=np.float64)
    gain = np.mean(centered * reference) / (np.mean(centered**2) or 1)
    return reference.mean() + gain * centered


def convert_mse_to_psnr(mse: float) -> float:
    """Return the PSNR in dB of the mean squared error `mse`, for a peak value of 1."""
    return min(-10 * math.log10(mse), MAX_PSNR) if mse else MAX_PSNR


def compute_psnr(result: np.ndarray, reference: np.ndarray) -> float:
    """Return the PSNR in dB of `result` against `reference`, both HxW or HxWxC with a peak of 1."""
    error = clip_to_reference_range(result, reference) - reference
    return convert_mse_to_psnr(float(np.mean(error**2)))


def compute_ssim(
    result: np.ndarray, reference: np.ndarray, window: SsimWindow = "uniform"
) -> float:
    """Return the SSIM of `result` against `reference`, averaged over channels.

    Args:
        result: An HxW or HxWxC image with a peak value of 1.
        reference: The ground truth, of the same shape.
        window: `uniform` is scikit-image's default, 7x7. `gaussian` is that of Wang et al.'s
            MATLAB code: 11x11, with a standard deviation of 1.5 pixels. Images smaller than the
            window are accepted.
    """
    from skimage.metrics import structural_similarity  # Slow to import.

    largest_odd_size = (min(reference.shape[:2]) - 1) | 1
    window_size = min(_SSIM_WINDOW_SIZES[window], largest_odd_size)
    return float(
        structural_similarity(
            clip_to_reference_range(result, reference),
            reference,
            win_size=window_size,
            data_range=1,
            channel_axis=2 if reference.ndim == 3 else None,
            gaussian_weights=window == "gaussian",
            use_sample_covariance=window == "uniform" and window_size > 1,
        )
    )
