"""The form of `spectral` that a micromirror device displays: the signs of its rows.

Gray rows scaled to their rare peaks transmit 7% of the light. Their signs transmit half, as
Hadamard patterns do. They are no longer orthogonal, so they become an explicit matrix.
"""

import math

import numpy as np
from msgspec import structs

from dmpcs.acquisition.pattern_export import iterate_patterns
from dmpcs.operators.dense import MAX_ENTRY_COUNT, ExplicitMatrixSpec
from dmpcs.operators.spectral import ChannelSpec, SpectralSpec

# Chosen on validation images. Taking signs whitens a row's spectrum, and noise favors low
# frequencies, so the design is steeper than that of `sense`.
_DIRECT_FRACTION, _EXPONENT = 0.55, 4.0
_FREQUENCY_OFFSET = 0.2  # Over the square root of the sampling rate.


def binarize_spectral_patterns(spec: SpectralSpec) -> ExplicitMatrixSpec | None:
    """Return +-1 patterns of the size, count and seed of the gray `spec`; None if too large."""
    count, pixel_count = spec.pattern_count, spec.height * spec.width
    if count * pixel_count > MAX_ENTRY_COUNT:
        return None
    direct_count = math.ceil(_DIRECT_FRACTION * count)
    channel = ChannelSpec(
        low_frequency_count=direct_count,
        projection_count=count - direct_count,
        exponent=_EXPONENT,
        frequency_offset=_FREQUENCY_OFFSET * math.sqrt(spec.sampling_rate),
    )
    chunks = iterate_patterns(structs.replace(spec, components=(channel,)))
    signs = np.concatenate([np.where(chunk < 0, np.int8(-1), np.int8(1)) for chunk in chunks])
    return ExplicitMatrixSpec(
        height=spec.height,
        width=spec.width,
        row_count=count,
        channels=1,
        block=None,
        patterns=signs.reshape(count, pixel_count),
    )
