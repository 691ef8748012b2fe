"""Scoring a model during training, by the PSNR of complete reconstructions."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from dmpcs.config import PRESETS, ReconstructionConfig
from dmpcs.io.model_selection import ModelSelector
from dmpcs.io.weights import LoadedModel
from dmpcs.models.general_unfolded import GeneralUnfoldedNetwork
from dmpcs.models.registry import Model, get_role
from dmpcs.models.tiling import pad_symmetric
from dmpcs.numerics.metrics import compute_psnr
from dmpcs.operators.factory import get_shared_operator
from dmpcs.operators.gram import GramFactorization
from dmpcs.scoring import convert_to_arrays
from dmpcs.sensing import sense
from dmpcs.solver_registry import build_solver_plan
from dmpcs.solver_setup import start_solvers
from dmpcs.solvers.base import solve_problem
from dmpcs.solvers.general_unfolded import GeneralUnfoldedSolver
from dmpcs.solvers.normalization import build_problem

ValidationFunction = Callable[[np.ndarray, torch.device], float]
"""Returns the PSNR in dB of reconstructing the center of an 8-bit image on a device."""

_SAMPLING_RATE = 0.1
_CROP_SHAPE = (128, 128)
_MAX_IMAGE_COUNT = 16


def _crop_center(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return at most `shape` pixels from the center of the 8-bit `image`, in 0..1."""
    top, left = (max(0, (image.shape[axis] - shape[axis]) // 2) for axis in range(2))
    return image[top : top + shape[0], left : left + shape[1]] / 255


def compute_spectral_psnr(model: Model, image: np.ndarray, device: torch.device) -> float:
    """Return the PSNR in dB of `model` on the 8-bit `image`, under the `spectral` operator.

    Any other model that the reconstruction needs is the bundled one.
    """
    reference = _crop_center(image, _CROP_SHAPE)
    measurement = sense(reference, _SAMPLING_RATE)
    selector = ModelSelector((), device)
    selector.overrides[get_role(model)] = LoadedModel(Path(), model, {}, "", {})
    operator = get_shared_operator(measurement.operator, device)
    plan = build_solver_plan(operator, ReconstructionConfig(), selector)
    *_, snapshot = start_solvers(plan, [measurement])[1]
    return compute_psnr(convert_to_arrays(snapshot.compute_estimate().images)[0], reference)


def compute_general_psnr(
    network: GeneralUnfoldedNetwork, gram: GramFactorization, image: np.ndarray
) -> float:
    """Return the PSNR in dB of `network` on the 8-bit gray `image`, under `gram.operator`."""
    shape = gram.operator.input_shape[1:]
    reference = pad_symmetric(torch.from_numpy(_crop_center(image, shape))[None], shape)
    y = gram.operator(reference[None].to(gram.variances)).double()
    problem = build_problem(gram, y, y.new_zeros(1, 1))
    solver = GeneralUnfoldedSolver(network, PRESETS["balanced"].iteration_counts["general"])
    images = problem.denormalize(solve_problem(solver, problem, 0).images)
    return compute_psnr(convert_to_arrays(images)[0], reference[0].numpy())


@torch.no_grad()
def compute_mean_psnr(
    validate: ValidationFunction, images: Sequence[np.ndarray], device: torch.device
) -> float:
    """Return the mean of `validate`, in dB, over the first 16 of the 8-bit `images`."""
    with torch.compiler.set_stance("force_eager"):  # Every new shape would be compiled.
        return float(np.mean([validate(image, device) for image in images[:_MAX_IMAGE_COUNT]]))
