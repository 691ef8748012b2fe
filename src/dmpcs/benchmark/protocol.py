"""How images are loaded and scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from dmpcs.image import ImageData
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import SsimWindow, compute_psnr, compute_ssim

# DMP-DUN's loader maps luma to 16..235 but keeps the peak at 255, which adds 1.32 dB.
_GAIN_AND_OFFSET = {"full": (1.0, 0.0), "studio": (219 / 255, 16 / 255)}


@dataclass(frozen=True)
class ScoringProtocol:
    """The conventions that every method of one benchmark shares.

    Images are HxW or HxWx3 with 0..1 as their full range. `scale` applies only while they are
    sensed, reconstructed and scored, so no file depends on it.
    """

    scale: Literal["full", "studio"] = "full"
    color: bool = False
    ssim_window: SsimWindow = "uniform"

    @property
    def gain(self) -> float:
        """The factor by which `apply_scale` multiplies contrast."""
        return _GAIN_AND_OFFSET[self.scale][0]

    def read_reference(self, path: Path) -> ImageData:
        """Read the image at `path`, as luma unless `color` is set."""
        image = read_image(path)
        return image if self.color else image.convert_to_luma()

    def apply_scale(self, pixels: np.ndarray) -> np.ndarray:
        """Map full-range `pixels` to the protocol's scale."""
        gain, offset = _GAIN_AND_OFFSET[self.scale]
        return gain * pixels + offset

    def invert_scale(self, pixels: np.ndarray) -> np.ndarray:
        """Map `pixels` on the protocol's scale to the full range."""
        gain, offset = _GAIN_AND_OFFSET[self.scale]
        return (pixels - offset) / gain

    def compute_metrics(self, pixels: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
        """Return the PSNR in dB and the SSIM of `pixels` against `reference`, both full-range."""
        pixels, reference = self.apply_scale(pixels), self.apply_scale(reference)
        return compute_psnr(pixels, reference), compute_ssim(pixels, reference, self.ssim_window)
