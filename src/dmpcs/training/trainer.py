"""The optimizer step, and the state from which a run resumes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dmpcs.errors import DmpcsError
from dmpcs.io.weights import export_state, import_state
from dmpcs.numerics.muon import Muon, get_hidden_parameters
from dmpcs.runtime import distributed
from dmpcs.training.config import TrainingConfig
from dmpcs.training.crops import CropSampler
from dmpcs.training.gradients import EagerGradientStep, build_gradient_steps
from dmpcs.training.tasks import TrainingTask

_ADAM_MULTIPLIER = 0.2  # Adam's learning rate over Muon's.


def _build_parameter_groups(
    parameters: Iterable[nn.Parameter], task: TrainingTask, base_multiplier: float
) -> list[dict[str, Any]]:
    """Group `parameters` by the multiple of the scheduled learning rate that they use."""
    groups = defaultdict(list)
    for parameter in parameters:
        groups[base_multiplier * task.learning_rate_multipliers.get(parameter, 1)].append(parameter)
    return [{"params": group, "multiplier": multiplier} for multiplier, group in groups.items()]


def _allocate_flat_gradient(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Return one vector of zeros, and make the `grad` of each of `parameters` a view of it."""
    sizes = [parameter.numel() for parameter in parameters]
    gradient = parameters[0].new_zeros(sum(sizes))
    for parameter, view in zip(parameters, gradient.split(sizes), strict=True):
        parameter.grad = view.view_as(parameter)
    return gradient


class Trainer:
    """Trains the model of `task` in place, on the device and the batches of `sampler`.

    Muon updates the hidden matrices, and Adam the other parameters. Under torchrun each rank
    samples its own batch, and all apply the same update. `is_compiled` is `--compile`.
    """

    def __init__(
        self,
        task: TrainingTask,
        sampler: CropSampler,
        config: TrainingConfig,
        is_compiled: bool = False,
    ) -> None:
        self._module, self._config = task.trainable_module.to(sampler.device), config
        self.step_count, self.elapsed_seconds = 0, 0.0
        parameters = [p for p in self._module.parameters() if p.requires_grad]
        self._gradient = _allocate_flat_gradient(parameters)
        self._gradient_steps = build_gradient_steps(task, sampler, is_compiled)
        # Joint objectives get equal weight as unit vectors. A single one is only clipped.
        self._min_divisor = 1e-12 if task.is_joint else 1.0
        self._nonfinite_counts = self._gradient.new_zeros(len(self._gradient_steps))
        self._unchecked_step_count = 0

        hidden = set(get_hidden_parameters(self._module))
        muon_groups = _build_parameter_groups((p for p in parameters if p in hidden), task, 1)
        other_parameters = (p for p in parameters if p not in hidden)
        adam_groups = _build_parameter_groups(other_parameters, task, _ADAM_MULTIPLIER)
        self._optimizers = (
            Muon(muon_groups, config.learning_rate, config.weight_decay),
            torch.optim.Adam(adam_groups, betas=(0.9, 0.99), fused=True),
        )

    @property
    def progress(self) -> float:
        """The fraction of the step or time limit that is used."""
        return self._config.compute_progress(self.step_count, self.elapsed_seconds)

    def _compute_gradient(self, index: int, gradient_step: EagerGradientStep) -> Tensor:
        """Return the rescaled gradient of the objective at `index`, or zeros if not finite."""
        self._gradient.zero_()
        gradient_step.accumulate_gradients(self.step_count)
        norm = self._gradient.square().sum().sqrt()
        self._nonfinite_counts[index].add_(~norm.isfinite())
        return (self._gradient / norm.clamp(min=self._min_divisor)).nan_to_num_(0, 0, 0)

    def step(self) -> None:
        """Update the parameters once. Only the operator may synchronize with the host."""
        start_time = time.monotonic()
        batch_index = self.step_count * distributed.get_world_size() + distributed.get_rank()
        torch.manual_seed((self._config.seed * 0x9E3779B1 + batch_index) % 2**32)
        gradients = [self._compute_gradient(*item) for item in enumerate(self._gradient_steps)]
        self._gradient.copy_(sum(gradients[1:], gradients[0]))
        learning_rate = self._config.compute_learning_rate(self.step_count, self.progress)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group["multiplier"]
            optimizer.step()
        self.step_count += 1
        self._unchecked_step_count += 1
        self.elapsed_seconds += max(distributed.gather_objects(time.monotonic() - start_time))

    def check_divergence(self) -> None:
        """Raise `DmpcsError` if most gradients since the last call were NaN or infinite.

        This synchronizes with the host, so it is not part of `step`.
        """
        nonfinite_count = int(self._nonfinite_counts.max())
        if 2 * nonfinite_count > self._unchecked_step_count:
            raise DmpcsError(
                f"training diverged by step {self.step_count}: {nonfinite_count} of the last"
                f" {self._unchecked_step_count} gradients are not finite; use a --learning-rate"
                f" below {self._config.learning_rate:g}"
            )
        self._nonfinite_counts.zero_()
        self._unchecked_step_count = 0

    def export_state(self) -> dict[str, Tensor]:
        """Return the model, the optimizers and the progress, under the keys of a checkpoint."""
        state = {f"prior/{key}": tensor for key, tensor in export_state(self._module).items()}
        for optimizer_index, optimizer in enumerate(self._optimizers):
            for parameter_index, entries in optimizer.state_dict()["state"].items():
                prefix = f"{optimizer_index}/{parameter_index}"
                state |= {f"{prefix}/{name}": tensor for name, tensor in entries.items()}
        state["steps"] = torch.tensor(self.step_count)
        return state | {"seconds": torch.tensor(self.elapsed_seconds)}

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        """Resume from `state`, a result of `export_state`."""
        self.step_count, self.elapsed_seconds = int(state["steps"]), float(state["seconds"])
        import_state(self._module, _select_prefix(state, "prior/"))
        for optimizer_index, optimizer in enumerate(self._optimizers):
            state_dict = optimizer.state_dict()
            for key, tensor in _select_prefix(state, f"{optimizer_index}/").items():
                parameter_index, name = key.split("/")
                state_dict["state"].setdefault(int(parameter_index), {})[name] = tensor
            optimizer.load_state_dict(state_dict)


def _select_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
