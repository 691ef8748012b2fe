"""Muon (Jordan et al., 2024) for parameters whose last axis is the output.

PyTorch's own accepts 2-D parameters only, and iterates in bfloat16, which many CPUs lack.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

_HIDDEN_PARAMETER_NAMES = ("kernel", "mix", "down", "up")


def get_hidden_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Return the matrices between the stem and the head of each U-Net in `model`."""
    named_parameters = model.named_parameters()
    return [value for name, value in named_parameters if name.endswith(_HIDDEN_PARAMETER_NAMES)]


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (batch, rows, columns) near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    gram = matrices @ matrices.mT
    norm = gram.norm(dim=(1, 2), keepdim=True) + 1e-30
    gram /= norm
    product = torch.eye(gram.shape[1], device=gram.device) / norm.sqrt()
    for remaining_count in reversed(range(4)):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(0, 1, 2).add_(3.4445)
        product = factor @ product
        if remaining_count:
            gram = factor @ gram @ factor
    return product @ matrices


@torch.no_grad()
def apply_muon_update(
    entries: Iterable[tuple[Tensor, Tensor, Tensor]], learning_rate: float, momentum: float
) -> None:
    """Take one orthogonalized Nesterov step for each (parameter, gradient, momentum_buffer).

    Parameters and buffers change in place. Parameters of equal shape are batched.
    """
    groups = defaultdict(list)
    for parameter, gradient, momentum_buffer in entries:
        momentum_buffer.lerp_(gradient, 1 - momentum)
        direction = gradient.lerp(momentum_buffer, momentum).flatten(0, -2)
        groups[parameter.shape].append((parameter, direction))
    for group in groups.values():
        parameters, directions = zip(*group, strict=True)
        input_count, output_count = directions[0].shape
        step_size = learning_rate * max(1, output_count / input_count) ** 0.5
        updates = orthogonalize_matrices(torch.stack(directions))
        for parameter, update in zip(parameters, updates, strict=True):
            parameter.sub_(update.reshape_as(parameter), alpha=step_size)


class Muon(torch.optim.Optimizer):
    """Muon with decoupled weight decay. Constructing any Optimizer imports torch's compiler."""

    def __init__(self, parameters: ParamsT, lr: float, decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "decay": decay, "momentum": 0.92})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every parameter from its `grad`. `closure` is not used."""
        for group in self.param_groups:
            entries = []
            for parameter in group["params"]:
                if not (state := self.state[parameter]):
                    state["average"] = torch.zeros_like(parameter)  # The key in checkpoints.
                parameter.mul_(1 - group["lr"] * group["decay"])
                entries.append((parameter, parameter.grad, state["average"]))
            apply_muon_update(entries, group["lr"], group["momentum"])
