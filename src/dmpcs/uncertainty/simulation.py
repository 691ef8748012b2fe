"""Simulating errors that resemble a reconstruction's unknown error.

The equivariant bootstrap (Tachella and Pereyra, 2024) treats the shifted result as a ground truth,
and measures and reconstructs it again. That shows where the solver is unstable, but not what the
operator never measures, because the result already lacks it. Random images that go through the
LMMSE estimator show that.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dmpcs.numerics.linalg import create_generator, sample_signs
from dmpcs.numerics.transforms import idct
from dmpcs.operators.gram import compute_prior_variance
from dmpcs.solvers.lmmse import compute_lmmse_estimate
from dmpcs.solvers.problem import InverseProblem
from dmpcs.uncertainty.base import SolvedBatch

# benchmarks/fit_uncertainty_regression.py must be run again after a change to these.
REPLICATE_SHIFTS = ((1, -3), (-2, 1), (3, 2))
"""In rows and columns. A flip would move the error of an unmeasured region to its mirror image."""
_PROBE_COUNT = 4
_SEED = 1  # The solvers' own probes use 0.


class ErrorSamples(NamedTuple):
    """(sample, batch, channel, height, width) tensors in the image's units."""

    images: Tensor
    """The result, as one sample."""
    linear_images: Tensor
    """The LMMSE estimate, as one sample."""
    bootstrap_errors: Tensor
    probes: Tensor
    """Random images with the natural image spectrum and the result's contrast."""
    probe_errors: Tensor
    """The part of each of `probes` that the LMMSE estimator does not recover."""
    noise_errors: Tensor
    """The LMMSE estimate from measurement noise alone, as one sample."""


def _shift_images(images: Tensor, shift: Sequence[int]) -> Tensor:
    """Move the last two axes of `images` by `shift` pixels, with symmetric boundaries."""
    for axis, offset in zip((-2, -1), shift, strict=True):
        length = images.shape[axis]
        indices = (torch.arange(length, device=images.device) - offset) % (2 * length)
        images = images.index_select(axis, indices.minimum(2 * length - 1 - indices))
    return images


def _simulate_bootstrap_errors(batch: SolvedBatch, generator: torch.Generator) -> Tensor:
    operator, errors = batch.plan.operator, []
    for rows, columns in REPLICATE_SHIFTS:
        shifted = _shift_images(batch.images, (rows, columns))
        y = operator(shifted.reshape(-1, *operator.input_shape).double())
        noise = torch.randn(batch.measurements.shape[1], generator=generator).to(y)
        y = y + batch.noise_std * noise.view(-1, operator.measurement_count)
        replicate = batch.reconstruct(y.view_as(batch.measurements), batch.noise_std)
        errors.append(_shift_images(replicate - shifted, (-rows, -columns)))
    return torch.stack(errors)


def _sample_probe(problem: InverseProblem[Any], generator: torch.Generator) -> Tensor:
    """Return a normalized (batch, channel, height, width) image with the prior's spectrum."""
    shape, y = problem.operator.input_shape, problem.measurements
    std = compute_prior_variance(shape, 1.0, y.device).sqrt()
    probe = idct(sample_signs(shape, y, generator) * std).expand(len(y), *shape)
    contrasts = problem.gram.contrasts
    return probe.contiguous() if contrasts is None else probe * contrasts[..., None, None]


def _simulate_probe_error(problem: InverseProblem[Any], probe: Tensor) -> Tensor:
    return probe - problem.gram.compute_correction(problem.operator(probe), problem.regularization)


def _simulate_noise_error(problem: InverseProblem[Any], generator: torch.Generator) -> Tensor:
    y = problem.measurements
    noise = sample_signs(y.shape[1:], y, generator) * problem.noise_variance.sqrt()
    return problem.gram.compute_correction(noise, problem.regularization)


def simulate_errors(batch: SolvedBatch) -> ErrorSamples:
    """Return the simulated errors of `batch`. No image's depend on the other images in it."""
    plan, generator = batch.plan, create_generator(_SEED)
    components, merge_channels = batch.decompose()
    problems = [plan.build_problem(component, batch.noise_std) for component in components]

    def assemble_images(images: Iterable[Tensor]) -> Tensor:
        return merge_channels(torch.cat([*images], 1)).float().reshape_as(batch.images)

    def assemble_errors(normalized: Iterable[Tensor]) -> Tensor:
        pairs = zip(problems, normalized, strict=True)
        return assemble_images(error * problem.scale[..., None, None] for problem, error in pairs)

    probes, probe_errors = [], []
    for _ in range(_PROBE_COUNT):
        normalized = [_sample_probe(problem, generator) for problem in problems]
        probes.append(assemble_errors(normalized))
        probe_errors.append(assemble_errors(map(_simulate_probe_error, problems, normalized)))
    return ErrorSamples(
        batch.images[None],
        assemble_images(p.denormalize(compute_lmmse_estimate(p)) for p in problems)[None],
        _simulate_bootstrap_errors(batch, generator),
        torch.stack(probes),
        torch.stack(probe_errors),
        assemble_errors(_simulate_noise_error(p, generator) for p in problems)[None],
    )
