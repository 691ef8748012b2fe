"""Choosing the parameters of a `spectral` operator for a sampling rate."""

import math

import numpy as np
from msgspec import structs

from dmpcs.operators.specs import compute_measurement_count, validate_seed
from dmpcs.operators.spectral import ChannelSpec, JointChannelSpec, SpectralSpec

# Chosen on validation images. Columns: a channel's sampling rate, the fraction of its measurements
# that are direct, the spectral exponent and the frequency offset. Other rates are interpolated.
# Larger exponents from 4 to 25% gain up to 0.07 dB on photographs, but lose more on drawings.
_PROFILES = np.array(
    [
        [0.01, 0.42, 1.9, 0.01],
        [0.04, 0.25, 1.5, 0.15],
        [0.10, 0.18, 2.0, 0.45],
        [0.25, 0.20, 2.0, 0.55],
        [0.50, 0.18, 2.0, 0.60],
        [0.60, 0.18, 2.0, 0.60],
        [0.90, 0.50, 3.0, 0.60],
    ]
)
# The same for jointly sampled channels, by the color image's sampling rate.
_JOINT_PROFILES = np.array(
    [
        [0.01, 0.28, 1.4, 0.10],
        [0.04, 0.22, 1.8, 0.30],
        [0.10, 0.20, 2.0, 0.55],
        [0.25, 0.25, 2.0, 0.60],
        [0.35, 0.33, 2.0, 0.60],
    ]
)
_CHROMA_WEIGHT = 0.4
_CHROMA_FRACTIONS = (0.08, 0.04)  # Of the direct measurements.
# Above the first rate, a photograph's luma is better measured directly, while each channel keeps
# enough measurements for an image whose detail is all in that channel. Columns: the color image's
# sampling rate, each channel's direct measurements per pixel, and the chroma weight.
_HIGH_RATE_PROFILES = np.array(
    [
        [0.40, 0.35, 0.03, 0.016, 0.4],
        [0.50, 0.68, 0.10, 0.05, 0.25],
        [0.65, 1.00, 0.15, 0.08, 0.4],
        [0.75, 1.00, 0.35, 0.15, 0.4],
        [1.00, 1.00, 0.90, 0.50, 0.4],
    ]
)
MIN_JOINT_MEASUREMENT_COUNT = 500
"""With fewer, independent channels are as good, and better for the unfolded network."""
# For independent channels. Columns: the image's sampling rate, and the luma's fraction of the
# measurements. Chosen on lossless images, because JPEG has already removed fine chroma.
_LUMA_FRACTIONS = np.array([[0.25, 0.78], [0.50, 0.67]])
_RED_BLUE_FRACTION = 0.7  # Of the chroma measurements.


def _round_for_fast_fft(low_count: int, measurement_count: int, value_count: int) -> int:
    """Return a count near `low_count` that leaves an FFT length with small prime factors."""
    radius = min(low_count // 12, measurement_count - low_count - 1, 20_000)
    candidates = low_count + np.array(sorted(range(-radius, radius + 1), key=abs))
    large_factors = value_count - candidates
    for _ in range(value_count.bit_length()):
        large_factors //= np.gcd(large_factors, 2 * 3 * 5 * 7 * 11 * 13)
    return int(candidates[large_factors.argmin()])


def _design_channel(
    measurement_count: int, value_count: int, profiles: np.ndarray = _PROFILES
) -> ChannelSpec:
    low_count, exponent, offset = measurement_count, 0.0, 1.0
    if 2 <= measurement_count < value_count:
        log_rate = math.log(measurement_count / value_count)
        fraction, exponent, offset = (
            round(float(np.interp(log_rate, np.log(profiles[:, 0]), column)), 3)
            for column in profiles.T[1:]
        )
        low_count = max(1, int(fraction * measurement_count))
        low_count = _round_for_fast_fft(low_count, measurement_count, value_count)
    return ChannelSpec(
        low_frequency_count=low_count,
        projection_count=measurement_count - low_count,
        exponent=exponent,
        frequency_offset=offset,
    )


def _allocate_measurements(measurement_count: int, pixel_count: int) -> list[int]:
    """Divide a color image's measurements among its channels, at most one per pixel in each."""
    luma_fraction = np.interp(measurement_count / (3 * pixel_count), *_LUMA_FRACTIONS.T)
    luma_count = min(pixel_count, math.ceil(luma_fraction * measurement_count))
    chroma_count = measurement_count - luma_count
    red_blue_count = min(pixel_count, math.ceil(_RED_BLUE_FRACTION * chroma_count))
    return [luma_count, red_blue_count, chroma_count - red_blue_count]


def _allocate_high_rate(measurement_count: int, pixel_count: int) -> tuple[list[int], float]:
    """Return each joint channel's number of direct measurements, and the chroma weight."""
    rates, *columns = _HIGH_RATE_PROFILES.T
    *fractions, weight = (np.interp(measurement_count / pixel_count / 3, rates, c) for c in columns)
    luma, red_blue, magenta = (min(math.ceil(f * pixel_count), pixel_count - 1) for f in fractions)
    remaining_counts = (count - luma - magenta for count in (measurement_count, 3 * pixel_count))
    return [luma, _round_for_fast_fft(red_blue, *remaining_counts), magenta], round(
        float(weight), 3
    )


def _design_joint_channels(
    measurement_count: int, pixel_count: int
) -> tuple[tuple[ChannelSpec, ...], tuple[JointChannelSpec, ...]]:
    """Share the random projections, so that they serve whichever channel has the detail."""
    total = _design_channel(measurement_count, 3 * pixel_count, _JOINT_PROFILES)
    counts = [math.ceil(fraction * total.low_frequency_count) for fraction in _CHROMA_FRACTIONS]
    counts, weight = [total.low_frequency_count - sum(counts), *counts], _CHROMA_WEIGHT
    if measurement_count > _HIGH_RATE_PROFILES[0, 0] * 3 * pixel_count:
        counts, weight = _allocate_high_rate(measurement_count, pixel_count)
    luma = structs.replace(
        total, low_frequency_count=counts[0], projection_count=measurement_count - sum(counts)
    )
    chroma = (JointChannelSpec(low_frequency_count=count, weight=weight) for count in counts[1:])
    return (luma,), tuple(chroma)


def design_spectral_operator(
    shape: tuple[int, ...], sampling_rate: float, seed: int
) -> SpectralSpec:
    """Return the spec for images of `shape`, HxW or HxWx3. It is independent of their content."""
    validate_seed(seed)
    height, width = shape[:2]
    total_count, is_color = (
        compute_measurement_count(sampling_rate, math.prod(shape)),
        len(shape) == 3,
    )
    if is_color and MIN_JOINT_MEASUREMENT_COUNT <= total_count < math.prod(shape):
        components, joint_channels = _design_joint_channels(total_count, height * width)
    else:
        counts = _allocate_measurements(total_count, height * width) if is_color else [total_count]
        components = tuple(_design_channel(count, height * width) for count in counts)
        joint_channels = ()
    return SpectralSpec(
        height=height,
        width=width,
        seed=int(seed),
        components=components,
        joint_channels=joint_channels,
    )
