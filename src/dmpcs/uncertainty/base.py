"""A finished reconstruction, with what is needed to repeat it on other measurements."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from dmpcs.config import ReconstructionConfig
from dmpcs.io.model_selection import ModelSelector
from dmpcs.operators.channels import ChannelType, Decomposition
from dmpcs.solver_registry import SolverPlan, build_solver_plan

_NOISE_SEED = 0


@dataclass(frozen=True)
class SolvedBatch:
    """The float64 (batch, measurement_count) `measurements` that `plan` turned into `images`."""

    plan: SolverPlan
    measurements: Tensor
    channel_type: ChannelType
    """That of `plan.operator`, which is `gray` for a stack."""
    noise_std: Tensor
    """(batch, 1), or (channel, 1) for a stack. It is NaN if unknown and unused by the method."""
    images: Tensor
    """(batch, channel, height, width)."""
    reconstruct: Callable[[Tensor, Tensor], Tensor]
    """Maps other `measurements` and their `noise_std` to `images`."""

    @property
    def is_stack(self) -> bool:
        return self.images.shape[1] != self.plan.operator.input_shape[0]

    def decompose(self) -> Decomposition:
        """Return the components of `measurements`. A stack's channels are on the batch axis."""
        y = self.measurements.view(-1, self.plan.operator.measurement_count)
        return self.plan.operator.decompose(y, self.channel_type)

    def fill_unknown_noise(self) -> "SolvedBatch":
        """Return this batch with an estimate for each NaN in `noise_std`."""
        if not (is_unknown := self.noise_std.isnan()).any():
            return self
        selector = ModelSelector((), self.images.device)
        plan = build_solver_plan(self.plan.operator, ReconstructionConfig("tv"), selector)
        estimate = plan.estimate_noise_std(self.decompose().components, _NOISE_SEED)
        assert estimate is not None
        rms = estimate.square().mean(1, keepdim=True).sqrt()
        return replace(self, noise_std=rms.where(is_unknown, self.noise_std))
