"""The hyperparameters of a training run."""

import math
from dataclasses import dataclass

from dmpcs.errors import DmpcsError

_WARMUP_STEP_COUNT = 50


@dataclass(frozen=True)
class TrainingConfig:
    """The limit and the optimizer settings. Field names are keys of the stored recipe."""

    minutes: float | None = None
    """The time limit. Exactly one of `minutes` and `steps` is set."""
    steps: int | None = None
    """The limit in optimizer steps, which makes a CPU run reproducible."""
    seed: int = 0
    learning_rate: float = 0.008
    """Muon's peak learning rate."""
    final_learning_rate: float | None = None
    """Muon's learning rate at the limit. None is 0."""
    weight_decay: float = 0.025

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.minutes, self.steps) if limit is not None]
        if len(limits) != 1:
            raise DmpcsError(f"{len(limits)} limits are set, expected one: --minutes or --steps")
        if not 0 < limits[0] < math.inf:
            name = "--minutes" if self.steps is None else "the step limit"
            raise DmpcsError(f"{name} is {limits[0]:g}, expected a finite value above 0")
        if not 0 < self.learning_rate <= 1:
            raise DmpcsError(
                f"--learning-rate is {self.learning_rate:g}, expected above 0 and at most 1"
            )
        if not 0 <= (self.final_learning_rate or 0) <= self.learning_rate:
            raise DmpcsError(
                f"--final-learning-rate is {self.final_learning_rate:g}, expected from 0 to the"
                f" peak learning rate, {self.learning_rate:g}"
            )

    def compute_progress(self, step_count: int, seconds: float) -> float:
        """Return the fraction of the limit that `step_count` steps in `seconds` have used."""
        return seconds / (60 * self.minutes) if self.minutes else step_count / (self.steps or 1)

    def compute_learning_rate(self, step_index: int, progress: float) -> float:
        """Return Muon's learning rate: a linear warmup, then linear decay in `progress`."""
        decay = progress * (self.learning_rate - (self.final_learning_rate or 0))
        warmup = self.learning_rate * (step_index + 1) / _WARMUP_STEP_COUNT
        return min(warmup, self.learning_rate - decay)


@dataclass(frozen=True)
class BatchConfig:
    """The shape of a batch. None selects the task's default."""

    size: int | None = None
    """The number of crops, a multiple of 4."""
    crop_size: int | None = None
    """The height and width of a crop, in pixels."""

    def fill_defaults(self, size: int, crop_size: int) -> tuple[int, int]:
        """Return (size, crop_size), with the arguments in place of None."""
        return self.size or size, self.crop_size or crop_size

    @property
    def recipe(self) -> dict[str, int | None]:
        """The entries of the stored recipe."""
        return {"batch": self.size, "crop_size": self.crop_size}
