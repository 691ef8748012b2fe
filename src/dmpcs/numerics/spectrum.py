"""Power spectra over radial frequency, and the normalized scale that they refer to."""

from collections.abc import Callable

from torch import Tensor

Spectrum = Callable[[Tensor], Tensor]
"""Maps radial frequency (1 is Nyquist) to the variance of a DCT coefficient."""

NORMALIZED_STD = 0.2
"""The standard deviation of a normalized image, whose mean is 0. Networks see this scale."""


def compute_natural_image_spectrum(frequency: Tensor) -> Tensor:
    """Return S, the variance of a normalized natural image's DCT coefficient at `frequency`."""
    return (0.028 / (frequency + 0.012) ** 1.1) ** 2
