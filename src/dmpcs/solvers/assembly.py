"""Combining the components' solver runs into images and statistics in the image's own units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dmpcs.numerics.transforms import idct
from dmpcs.solvers.base import Estimate, SolverRun

_MIN_RELATIVE_ERROR = 1e-5  # Below it, float32 rounding dominates, which no solver predicts.


@dataclass(frozen=True)
class Snapshot:
    """All components after one iteration. Statistics have the shape (batch,)."""

    runs: Sequence[SolverRun]
    merge_channels: Callable[[Tensor], Tensor]

    def _assemble_images(self, normalized: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.runs, normalized, strict=True)
        return self.merge_channels(
            torch.cat([run.problem.denormalize(x) for run, x in pairs], 1)
        ).float()

    def _sum_energies(self, energies: Sequence[Tensor | None]) -> Tensor | None:
        """Return the denormalized sum of one energy per component, or None if one is missing."""
        pairs = zip(self.runs, energies, strict=True)
        scaled = [energy * run.problem.scale**2 for run, energy in pairs if energy is not None]
        return torch.cat(scaled, 1).sum(1) if len(scaled) == len(self.runs) else None

    def compute_estimate(self) -> Estimate:
        """Return the (batch, channel, height, width) images, and their summed squared error."""
        estimates = [run.compute_estimate() for run in self.runs]
        images = self._assemble_images([estimate.images for estimate in estimates])
        error = self._sum_energies([estimate.squared_error for estimate in estimates])
        if error is not None:
            rounding_error = _MIN_RELATIVE_ERROR**2 * images.double().square().flatten(1).sum(1)
            error = error.where(error > rounding_error, torch.nan)
        return Estimate(images, error)

    def compute_denoiser_input(self) -> Tensor | None:
        """Return the images that the denoiser received, if the method has a state evolution."""
        inputs = [run.state.diagnostics.denoiser_input for run in self.runs]
        images = [idct(coefficients) for coefficients in inputs if coefficients is not None]
        return self._assemble_images(images) if len(images) == len(self.runs) else None

    def compute_input_std(self) -> Tensor | None:
        """Return the predicted standard deviation of the noise in the denoiser input."""
        variance = self._sum_energies([run.state.diagnostics.input_variance for run in self.runs])
        return None if variance is None else (variance / len(self.runs)).sqrt()

    def compute_residual_rms(self) -> Tensor:
        """Return the root mean square of y - A x over the iterated measurements."""
        diagnostics = [run.state.diagnostics for run in self.runs]
        energy = self._sum_energies([item.residual_energy for item in diagnostics])
        assert energy is not None
        count = sum(run.problem.gram.iterated_measurement_count for run in self.runs)
        return (energy / max(1, count)).sqrt()
