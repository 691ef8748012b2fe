"""What a reconstruction returns."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class StepRecord:
    """One iteration. The sigmas need a state evolution, and the last two fields a reference."""

    step: int
    sigma_predicted: float | None
    residual: float
    sigma_measured: float | None = None
    psnr: float | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """A reconstructed image and how it was computed. `psnr` and `ssim` need a reference."""

    image: np.ndarray
    """HxW or HxWxC float32, unclipped. 0..1 is the full scale, except for imported measurements."""
    operator: str
    rate: float
    noise: float | None
    """The stated or estimated standard deviation, in the units of `Measurement.noise`."""
    method: str
    preset: str | None
    weights: str | None
    weights_sha256: str | None
    colour_weights: str | None
    colour_weights_sha256: str | None
    device: str
    seconds: float
    """From the measurements to the image, without loading weights or scoring."""
    estimated_psnr: float | None
    """The expected PSNR in dB, computed without the ground truth. Not every method has one."""
    psnr: float | None
    ssim: float | None
    steps: list[StepRecord]
    corrections: tuple[str, ...] = ()
    """What `import` detected and corrected in the measurements."""
    channel_noise: list[float] | None = None
    """For a stack or imported RGB, the `noise` of each channel."""
    std: np.ndarray | None = None
    """With `uncertainty`, the standard deviation of each value's error, like `image` in shape."""

    def report(self) -> dict[str, Any]:
        """Return every field except the arrays as plain data, without any missing scores."""
        fields = {k: value for k, value in vars(self).items() if k not in ("image", "std")}
        if self.psnr is None:
            del fields["psnr"], fields["ssim"]
        fields["corrections"] = list(self.corrections)
        if not self.corrections:
            del fields["corrections"]
        if self.channel_noise is None:
            del fields["channel_noise"]
        steps = [{k: v for k, v in asdict(step).items() if v is not None} for step in self.steps]
        return fields | {"steps": steps}
