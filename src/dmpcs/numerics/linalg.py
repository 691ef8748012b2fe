"""Batched linear algebra. A vector occupies the last axis, and reductions keep that axis."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

LinearMap = Callable[[Tensor], Tensor]

_MAX_ITERATION_COUNT = 200
_MIN_SPLIT_ROW_COUNT = 256


def compute_mean_square(vectors: Tensor) -> Tensor:
    """Return the mean square of (..., length) `vectors`, with shape (..., 1)."""
    return vectors.square().mean(-1, keepdim=True)


def compute_inner_product(left: Tensor, right: Tensor) -> Tensor:
    """Return the inner product of (..., length) tensors, with shape (..., 1)."""
    return (left * right).sum(-1, keepdim=True)


def compute_gram_matrix(rows: Tensor) -> Tensor:
    """Return `rows @ rows.T` for a 2-D tensor. Using the symmetry halves the time."""
    if len(rows) <= _MIN_SPLIT_ROW_COUNT:
        return rows @ rows.T
    top, bottom = rows.chunk(2)
    off_diagonal = bottom @ top.T
    upper = torch.cat([compute_gram_matrix(top), off_diagonal.T], 1)
    return torch.cat([upper, torch.cat([off_diagonal, compute_gram_matrix(bottom)], 1)])


def create_generator(seed: int) -> torch.Generator:
    """Return a CPU generator for `seed`, so that every device gets the same random values."""
    return torch.Generator().manual_seed(seed)


def sample_signs(shape: Sequence[int], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Return random +-1 values of `shape`, with the dtype and device of `like`.

    If `generator` is None, the device's global generator is used, which a CUDA graph can replay.
    """
    device = generator.device if generator else like.device
    return (2 * torch.randint(2, shape, generator=generator, device=device) - 1).to(like)


def solve_conjugate_gradient(
    apply_matrix: LinearMap,
    target: Tensor,
    iteration_count: int | None = None,
    tolerance: float = 1e-5,
    apply_preconditioner: LinearMap = lambda residual: residual,
) -> Tensor:
    """Solve a positive definite system for each vector of the (..., length) `target`.

    A fixed `iteration_count` needs no host synchronization. With None, iteration stops at a
    relative residual of `tolerance`, or after 200 iterations. `apply_preconditioner`
    approximates the inverse of the matrix.
    """
    solution, residual, direction = torch.zeros_like(target), target, apply_preconditioner(target)
    energy = initial_energy = compute_inner_product(residual, direction)
    for _ in range(iteration_count or _MAX_ITERATION_COUNT):
        is_active = energy > tolerance**2 * initial_energy
        if not iteration_count and not is_active.any():
            break
        matrix_product = apply_matrix(direction)
        curvature = compute_inner_product(direction, matrix_product)
        step_size = energy * is_active / curvature.where(is_active, 1)
        solution = solution + step_size * direction
        residual = residual - step_size * matrix_product
        descent = apply_preconditioner(residual)
        previous_energy, energy = energy, compute_inner_product(residual, descent)
        direction = descent + energy * is_active / previous_energy.where(is_active, 1) * direction
    return solution
