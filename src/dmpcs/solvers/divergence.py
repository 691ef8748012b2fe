"""Monte Carlo estimation of a denoiser's divergence (Ramani et al., 2008)."""

from torch import Tensor

from dmpcs.operators.row_orthogonal import RowOrthogonalOperator


def get_probe_direction(operator: RowOrthogonalOperator, shift: int) -> Tensor:
    """Return +-1 per high frequency: the operator's signs, which a nonzero `shift` decorrelates."""
    return operator.weights.sign().roll(shift)


def estimate_divergence(output_change: Tensor, input_change: Tensor) -> Tensor:
    """Return the (batch, 1) mean derivative of a function, from (batch, ...) finite differences.

    `input_change` has random signs, and broadcasts to `output_change`.
    """
    response = (output_change * input_change).flatten(1).mean(1, keepdim=True)
    return response / input_change.square().flatten(1).mean(1, keepdim=True)
