"""Choosing between a user's weights files and the bundled ones."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import torch

from dmpcs.errors import DmpcsError
from dmpcs.io.weights import LoadedModel, load_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS, ROLE_DESCRIPTIONS, ModelRole

WeightsSource = str | PathLike[str] | Sequence[str | PathLike[str]] | None


def convert_to_paths(weights: WeightsSource) -> tuple[Path, ...]:
    """Return `weights`, which is None, a path or several paths, as a tuple."""
    return tuple(map(Path, [weights] if isinstance(weights, str | PathLike) else weights or ()))


class ModelSelector:
    """Provides the model for each role on `device`: one of `paths`, or else the bundled one."""

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        self.device = device
        self.overrides: dict[ModelRole, LoadedModel] = {}
        for path in paths:
            loaded = load_weights(path, device)
            for role in loaded.roles:
                if other := self.overrides.get(role):
                    raise DmpcsError(
                        f"weights {other.path} and {path} are both the"
                        f" {ROLE_DESCRIPTIONS[role]}, expected at most one of each kind"
                    )
                self.overrides[role] = loaded

    def load_bundled(self, role: ModelRole) -> LoadedModel:
        """Return the bundled model for `role`."""
        return load_weights(BUNDLED_WEIGHTS[role], self.device)

    def select_models(self, roles: Sequence[ModelRole]) -> tuple[LoadedModel, ...]:
        """Return the model for each of `roles`. An unused override is an error, except `color`."""
        for loaded in self.overrides.values():
            if {*roles, "color"}.isdisjoint(loaded.roles):
                expected = " and the ".join(ROLE_DESCRIPTIONS[role] for role in roles)
                raise DmpcsError(
                    f"weights {loaded.path} are the {ROLE_DESCRIPTIONS[loaded.role]}, but this"
                    f" method uses {f'the {expected}' if expected else 'no weights'}"
                )
        return tuple(self.overrides.get(role) or self.load_bundled(role) for role in roles)

    def get_calibration(self, loaded: LoadedModel, variant: str) -> tuple[float, ...] | None:
        """Return the calibration of `loaded` for a solver `variant`, or else the bundled one."""
        calibration = loaded.calibration or self.load_bundled(loaded.roles[-1]).calibration
        return calibration.get(variant)
