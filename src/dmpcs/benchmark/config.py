"""The options of a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dmpcs.benchmark.dataset import DatasetImage
from dmpcs.benchmark.protocol import ScoringProtocol
from dmpcs.config import ReconstructionConfig
from dmpcs.image import ImageData
from dmpcs.measurement import Measurement
from dmpcs.operator_factory import OperatorConfig
from dmpcs.sensing import SensingConfig


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig:
    """What to run on each image."""

    operator: OperatorConfig
    sampling_rates: Sequence[float | None]
    """None selects every row of a custom sensing matrix or order."""
    noise_std: float
    solvers: Sequence[ReconstructionConfig]
    protocol: ScoringProtocol
    device: str

    def __post_init__(self) -> None:
        for sampling_rate in self.sampling_rates:
            SensingConfig(self.operator, sampling_rate, self.noise_std)  # Validates both numbers.

    def get_nominal_rate(self, sampling_rate: float | None, image: DatasetImage) -> float:
        """Return the rate under which `image` is reported, for one of `sampling_rates`."""
        return sampling_rate or round(self.operator.get_max_sampling_rate(image.shape), 4)

    def simulate_measurement(
        self, reference: ImageData, sampling_rate: float | None, *, full_range: bool = False
    ) -> Measurement:
        """Sense the full-range image `reference` on the protocol's scale.

        With `full_range`, return the equivalent measurement of `reference` itself: the same
        operator and noise samples, at the same ratio of noise to contrast.
        """
        noise_std = self.noise_std
        if full_range:
            noise_std /= self.protocol.gain
        else:
            reference = ImageData(self.protocol.apply_scale(reference.pixels), reference.bits)
        return SensingConfig(self.operator, sampling_rate, noise_std).simulate_measurement(
            reference
        )


def build_solver_configs(
    methods: Sequence[str], presets: Sequence[str], weights: tuple[Path, ...], prior: str | None
) -> list[ReconstructionConfig]:
    """Return each of `methods` at each of `presets`, with only the options that it accepts."""
    configs = [
        ReconstructionConfig(preset=preset, weights=weights, prior=prior).restrict_to_method(method)
        for method in methods
        for preset in presets
    ]
    return list(dict.fromkeys(configs))
