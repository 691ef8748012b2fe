"""The general network on sampled pixels, which it was not trained on."""

from dataclasses import dataclass

from dmpcs.solvers.base import Estimate
from dmpcs.solvers.general_unfolded import GeneralProblem, GeneralState
from dmpcs.solvers.safeguard import SafeguardedSolver

# Chosen on validation images. The network's weight reaches 1 at an effective rate of 0.43.
_WEIGHT_SCALE, _WEIGHT_EXPONENT = 1.4, 0.4


@dataclass(frozen=True)
class InpaintingSolver(SafeguardedSolver):
    """Shrinks the result toward LMMSE: between sparse samples the network overshoots edges."""

    def compute_estimate(self, problem: GeneralProblem, state: GeneralState) -> Estimate:
        weight = (_WEIGHT_SCALE * state.effective_rate**_WEIGHT_EXPONENT).clamp(max=1)
        images = super().compute_estimate(problem, state).images
        return Estimate(state.initial_images.lerp(images, weight[..., None, None]))
