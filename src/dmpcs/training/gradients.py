"""Computing an objective's gradient: eagerly, or on a GPU by replaying CUDA graphs.

The kernels are so short that launching them from Python would take most of a step.
"""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dmpcs.models.unet import GatedResidualBlock
from dmpcs.models.unfolded import UnfoldedNetwork
from dmpcs.runtime import distributed
from dmpcs.training.crops import CropSampler
from dmpcs.training.tasks import LossFunction, Objective, TrainingTask

# For an objective with random operators: the graphs that it keeps, and the steps between
# replacements of the oldest.
_GRAPH_COUNT = 48
_RECAPTURE_INTERVAL = 60
_RECOMPILE_LIMIT = 64  # A block is compiled per width, batch shape and gradient mode.


class _LossModule(nn.Module):
    """Evaluates a loss in `forward`, which is the call that DistributedDataParallel tracks."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, loss_function: LossFunction, sampler: CropSampler) -> Tensor:
        return loss_function(sampler)


class EagerGradientStep:
    """Backpropagates `objective` on batches from `sampler`, averaged over all ranks."""

    def __init__(self, objective: Objective, sampler: CropSampler) -> None:
        self._objective, self._sampler = objective, sampler
        self._loss_module: nn.Module = _LossModule(objective.module)
        if distributed.get_world_size() > 1:
            self._loss_module = DistributedDataParallel(self._loss_module)

    def _build_loss_function(self, step_index: int) -> LossFunction:
        return self._objective.build_loss_function(step_index, self._sampler.device)

    def _backpropagate(self, loss_function: LossFunction) -> None:
        self._loss_module(loss_function, self._sampler).backward()

    def accumulate_gradients(self, step_index: int) -> None:
        """Add the gradient for the zero-based `step_index` to each parameter's `grad`."""
        self._backpropagate(self._build_loss_function(step_index))


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    loss_function: LossFunction
    """References the operator, so that the memory that `graph` reads is not freed."""


class CudaGraphGradientStep(EagerGradientStep):
    """Runs each loss function once eagerly, and then as a CUDA graph on new crops and noise.

    Each parameter's `grad` must keep its memory between steps.
    """

    def __init__(self, objective: Objective, sampler: CropSampler) -> None:
        super().__init__(objective, sampler)
        graph_count = objective.batch_config_count or _GRAPH_COUNT
        self._graphs: deque[_CapturedGraph] = deque(maxlen=graph_count)
        self._stream, self._memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def _run_and_capture(self, loss_function: LossFunction) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            self._backpropagate(loss_function)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory_pool, self._stream):  # Executes no kernel.
            self._backpropagate(loss_function)
        self._graphs.append(_CapturedGraph(graph, loss_function))

    def accumulate_gradients(self, step_index: int) -> None:
        is_random = self._objective.batch_config_count is None
        needs_recapture = is_random and step_index % _RECAPTURE_INTERVAL == 0
        if needs_recapture or len(self._graphs) != self._graphs.maxlen:
            self._run_and_capture(self._build_loss_function(step_index))
        else:
            self._graphs[step_index % len(self._graphs)].graph.replay()


def _compile_residual_blocks(model: nn.Module) -> None:
    """Compile block by block, so that blocks of equal width share their kernels."""
    torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
    torch.backends.cudnn.benchmark = True
    for module in model.modules():
        if isinstance(module, GatedResidualBlock):
            module.compile(dynamic=False)


def build_gradient_steps(
    task: TrainingTask, sampler: CropSampler, is_compiled: bool
) -> list[EagerGradientStep]:
    """Return a gradient step for each objective of `task`, on batches from `sampler`.

    `is_compiled` enables torch.compile and CUDA graphs, each where the task supports it.
    """
    # The input shapes of an unfolded network's denoiser depend on the sampling rate.
    if is_compiled and not isinstance(task.model, UnfoldedNetwork):
        _compile_residual_blocks(task.model)
    is_single_gpu = sampler.device.type == "cuda" and distributed.get_world_size() == 1
    uses_graphs = is_compiled and is_single_gpu and task.supports_capture(sampler.device)
    step_type = CudaGraphGradientStep if uses_graphs else EagerGradientStep
    return [step_type(objective, sampler) for objective in task.objectives]
