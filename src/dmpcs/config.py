"""Reconstruction options and presets. This module does not import torch."""

from dataclasses import dataclass, replace
from pathlib import Path

from dmpcs.errors import DmpcsError


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A named trade-off between time and quality."""

    iteration_counts: dict[str, int]
    """By the value of the operator's `Capability` that the solver uses."""
    prefers_unfolded: bool = False
    """Whether `auto` selects DMP-DUN where the operator allows it."""
    flip_count: int = 1
    """The number of dihedral transforms that the general network averages."""
    fine_tunes: bool = False
    """Whether DMP fine-tunes its denoiser on the image."""


PRESETS = {
    "fast": Preset(
        iteration_counts={"row_orthogonal": 4, "iid_gaussian": 10, "general": 3},
        prefers_unfolded=True,
    ),
    "balanced": Preset(iteration_counts={"row_orthogonal": 10, "iid_gaussian": 20, "general": 8}),
    "best": Preset(
        iteration_counts={"row_orthogonal": 24, "iid_gaussian": 40, "general": 12},
        flip_count=4,
        fine_tunes=True,
    ),
}

_MODEL_OPTIONS = ("steps", "weights", "prior")
_ACCEPTED_OPTIONS: dict[str, tuple[str, ...]] = {
    "auto": _MODEL_OPTIONS,
    "dmp": _MODEL_OPTIONS,
    "dun": ("steps", "weights"),
    "amp": ("steps",),
    "tv": (),
    "linear": (),
    "inverse": (),
    "dgi": (),
}
_CALIBRATED_METHODS = ("auto", "dmp", "dun")


@dataclass(frozen=True)
class ReconstructionConfig:
    """The validated options of `dmpcs.reconstruct`."""

    method: str = "auto"
    preset: str = "balanced"
    steps: int | None = None
    weights: tuple[Path, ...] = ()
    prior: str | None = None
    uncertainty: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("method", _ACCEPTED_OPTIONS), ("preset", PRESETS)):
            if (value := getattr(self, name)) not in choices:
                raise DmpcsError(f"{name} is {value!r}, expected one of {', '.join(choices)}")
        if self.steps is not None and self.steps < 1:
            raise DmpcsError(f"steps is {self.steps}, expected 1 or more")
        for name in _MODEL_OPTIONS:
            if getattr(self, name) and name not in _ACCEPTED_OPTIONS[self.method]:
                raise DmpcsError(f"{name} is set, but method {self.method} accepts no {name}")
        if self.prior and self.weights:
            raise DmpcsError("prior and weights are both set, expected at most one")
        if self.uncertainty and (self.prior or self.method not in _CALIBRATED_METHODS):
            actual = "a pretrained prior" if self.prior else f"method {self.method}"
            raise DmpcsError(
                f"uncertainty is not calibrated for {actual},"
                f" expected one of the methods {', '.join(_CALIBRATED_METHODS)} with dmpcs weights"
            )

    @property
    def uses_network(self) -> bool:
        """Whether the method runs a trained model."""
        return "weights" in _ACCEPTED_OPTIONS[self.method]

    def restrict_to_method(self, method: str) -> "ReconstructionConfig":
        """Return this config for `method`, without the options that it does not accept."""
        accepted = {name: getattr(self, name) for name in _ACCEPTED_OPTIONS.get(method, ())}
        config = ReconstructionConfig(method, **accepted)
        return replace(config, preset=self.preset) if accepted else config
