"""The calibration. One serves every solver, because the bootstrap runs the solver itself.

A kernel regression predicts each channel's mean squared error, and a small network distributes it
over the pixels. Both predict the logarithm of a factor on the bootstrap's variance.
"""

from functools import cache

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from dmpcs.models.registry import UNCERTAINTY_REGRESSION_WEIGHTS
from dmpcs.uncertainty.features import PIXEL_FEATURE_COUNT, Features

_HIDDEN_SIZE = 32
_CHUNK_PIXEL_COUNT = 1 << 16
# Chosen by cross-validation.
_LINEAR_VARIANCE, _CONSTANT_VARIANCE, _SQUARED_LENGTH_SCALE = 0.1, 100.0, 60.0
_STD_FACTOR = 1.07  # The fit is to the median factor, and a wrong factor costs coverage.


def compute_kernel(left: Tensor, right: Tensor) -> Tensor:
    """Return the linear plus Gaussian kernel between the rows of two (row, feature) tensors."""
    left, right = left.double(), right.double()
    similarity = (-torch.cdist(left, right).square() / _SQUARED_LENGTH_SCALE).exp()
    return similarity + _LINEAR_VARIANCE * left @ right.T + _CONSTANT_VARIANCE


class UncertaintyRegression(nn.Module):
    """`centers` is the (case, feature) training input, and `dual_weights` has one value each."""

    centers: Tensor
    dual_weights: Tensor

    def __init__(self, centers: Tensor, dual_weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("centers", centers)
        self.register_buffer("dual_weights", dual_weights)
        self.pixel_network = nn.Sequential(
            nn.Linear(PIXEL_FEATURE_COUNT, _HIDDEN_SIZE, dtype=torch.float32),
            nn.SiLU(),
            nn.Linear(_HIDDEN_SIZE, 1, dtype=torch.float32),
        )

    def forward(self, features: Features) -> Tensor:
        """Return the standard deviation, with the shape and units of `features.base_std`."""
        base_variance = features.base_std.double().square()
        chunks = features.pixel_values.flatten(0, 2).split(_CHUNK_PIXEL_COUNT)
        log_factors = torch.cat([self.pixel_network(chunk.float()) for chunk in chunks])
        variance = base_variance * log_factors.exp().view_as(base_variance)
        factors = (compute_kernel(features.channel_values, self.centers) @ self.dual_weights).exp()
        gains = factors * base_variance.mean((1, 2)) / variance.mean((1, 2)).clamp(min=1e-300)
        return _STD_FACTOR * (variance * gains[:, None, None]).sqrt().float()


@cache
def load_regression(device: torch.device) -> UncertaintyRegression:
    """Return the bundled regression on `device`."""
    state = load_file(UNCERTAINTY_REGRESSION_WEIGHTS)
    with torch.random.fork_rng([]):
        regression = UncertaintyRegression(state["centers"], state["dual_weights"])
    regression.load_state_dict(state)
    return regression.to(device).requires_grad_(False)
