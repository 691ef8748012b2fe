"""The interfaces of denoisers. All work on normalized images."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from dmpcs.numerics.spectrum import Spectrum

WhiteNoiseDenoiser = Callable[[Tensor, Tensor], Tensor]
"""Maps (batch, height, width) pixels and their (batch, 1, 1) noise std to denoised pixels."""


class SpectralDenoiser(Protocol):
    """Removes Gaussian noise of any radial spectrum."""

    def __call__(
        self, noisy_dct: Tensor, noise_spectrum: Spectrum, guide_dct: Tensor | None = None
    ) -> Tensor:
        """Return denoised (batch, height, width) DCT coefficients.

        `noise_spectrum` receives 3-D frequencies and may broadcast their first axis to the batch.
        A chroma denoiser needs `guide_dct`, the coefficients of the luma.
        """
