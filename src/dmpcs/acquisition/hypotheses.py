"""The ways in which raw values may belong to patterns."""

from dataclasses import dataclass, field

import numpy as np

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.operators.specs import OperatorSpec


@dataclass(frozen=True, eq=False)
class PatternCandidate:
    """Patterns that may have been displayed."""

    spec: OperatorSpec
    """For one channel."""
    options: str = ""
    """The command-line options that select it."""
    is_allowed: bool = True
    """Whether it agrees with the user's options, so that it may be chosen without an error."""
    penalty: float = 0.0
    """In nats. It decides between candidates that fit equally well."""
    _covariances: dict[tuple[int, bool], MeasurementCovariance] = field(
        default_factory=dict, init=False
    )

    @property
    def can_omit(self) -> bool:
        """Whether the operator can leave out measurements. If not, it needs every one."""
        return "omitted" in self.spec.__struct_fields__

    def get_covariance(self, pattern_count: int, may_bin: bool = True) -> MeasurementCovariance:
        """Return the covariance of the first `pattern_count` patterns, computed once."""
        if (key := (pattern_count, may_bin)) not in self._covariances:
            self._covariances[key] = MeasurementCovariance(
                self.spec.truncate(pattern_count), may_bin
            )
        return self._covariances[key]


@dataclass(frozen=True)
class AcquisitionHypothesis:
    """One way to assign (block, value) raw measurements to patterns.

    At `index`, `shift` values are surplus if it is positive, and absent if it is negative.
    """

    candidate: PatternCandidate
    pairs: bool
    index: int = 0
    shift: int = 0

    def has_valid_count(self, value_count: int) -> bool:
        """Whether a block's `value_count` raw values have patterns, and complete any pairs."""
        max_count = self.candidate.spec.pattern_count * (1 + self.pairs)
        # An acquisition of fixed length compensates a shift at its end.
        counts = [value_count - self.shift, *[value_count] * (value_count <= max_count)]
        if not self.candidate.can_omit:
            return max_count in counts
        return any(count <= max_count and not count % (1 + self.pairs) for count in counts)

    def align(self, raw: np.ndarray) -> np.ndarray:
        """Return `raw` (..., value) without the surplus values, and with NaN for absent ones."""
        absent = np.full((*raw.shape[:-1], max(0, -self.shift)), np.nan)
        parts = raw[..., : self.index], absent, raw[..., self.index + max(0, self.shift) :]
        return np.concatenate(parts, -1)
