"""Reconstructing a video: every frame and the temporal mean, merged along the motion.

A fixed transform across frames smears whatever moves. So the frames are solved separately, and
each pixel is then averaged with only those frames that agree with it to within the noise.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dmpcs.numerics.filters import apply_gaussian_blur, compute_local_power
from dmpcs.numerics.linalg import create_generator, sample_signs
from dmpcs.operators.channels import keep_channels
from dmpcs.solvers.problem import InverseProblem
from dmpcs.stacks.base import Stack, StackDecomposition
from dmpcs.stacks.temporal_filter import filter_along_motion

# Chosen on a validation video and on panned validation images. Variances are relative to that of
# a frame's noise, and sigmas are in pixels.
_DEVIATION_SIGMA = 2.0
_MEAN_VARIANCE = 8.0
_STATIC_VARIANCE = 0.7
_RESTORATION_SIGMAS = (2.0, 6.0)
_RESTORATION_VARIANCE = 6.0
_RESIDUAL_SIGMA = 4.0
_RESIDUAL_REGULARIZATION = 0.1  # Relative to a frame's own.
_RESIDUAL_NOISE_WEIGHT = 0.7
_MIN_NORMALIZED_NOISE_STD = 2e-4  # Less is not worth averaging, and is near the rounding error.
_PROBE_SEED = 0


def _average_frames(frames: Tensor, mean: Tensor) -> Tensor:
    """Return `frames` averaged over time, with the detail of `mean` where little changes."""
    deviation = compute_local_power(frames - frames.mean(0), _DEVIATION_SIGMA)
    filtered = filter_along_motion(frames[:, None], frames)[:, 0]
    filtered_mean = filtered.mean(0)
    # Where a frame shows the static scene, what remains of its deviation is noise.
    filtered = filtered.lerp(filtered_mean, 1 / (1 + (deviation / _STATIC_VARIANCE) ** 4))
    # The averaged measurements resolve detail that is below the noise of any one frame.
    return filtered + (mean - filtered_mean) / (1 + (deviation.mean(0) / _MEAN_VARIANCE) ** 2)


def _restore_significant_changes(filtered: Tensor, frames: Tensor, noise: Tensor) -> Tensor:
    """Undo the filter where it removed a faint but wide change, such as a flicker or a shadow."""
    for sigma in _RESTORATION_SIGMAS:
        removed = apply_gaussian_blur(frames - filtered, sigma)
        threshold = _RESTORATION_VARIANCE * apply_gaussian_blur(noise, sigma).square().mean()
        power = compute_local_power(removed, sigma)
        filtered = filtered + removed * (1 - (threshold / power) ** 2).nan_to_num(0).clamp(min=0)
    return filtered + (frames - filtered).mean((1, 2), keepdim=True)


@dataclass(frozen=True)
class _FrameMerger:
    """Merges the solved frames of `problem`. It computes in units of a frame's noise."""

    problem: InverseProblem[Any]
    noise: Tensor
    """A sample of the normalized (frame, measurement_count) noise."""
    image_noise: Tensor
    """The (frame, height, width) linear reconstruction of `noise`, in the image's units."""

    def _recover_detail(self, images: Tensor, guide: Tensor) -> Tensor:
        """Return what the residuals of `images` have in common along the motion of `guide`.

        It is detail that each frame's solver removed with the noise.
        """
        problem, gram = self.problem, self.problem.gram
        centered = images[:, None] - problem.denormalize(torch.zeros_like(images[:, None]))
        normalized = (centered / problem.scale[..., None, None]).nan_to_num(0, 0, 0)
        residual = problem.measurements - problem.operator(normalized.float())
        regularization = _RESIDUAL_REGULARIZATION * problem.noise_variance + gram.min_regularization
        corrections = [gram.compute_correction(y, regularization) for y in (residual, self.noise)]
        scales = (problem.scale / problem.scale.max())[..., None, None].float()
        filtered = filter_along_motion(torch.cat(corrections, 1) * scales, guide)
        power, noise_power = compute_local_power(filtered, _RESIDUAL_SIGMA).unbind(1)
        wiener_gain = (1 - _RESIDUAL_NOISE_WEIGHT * noise_power / power).nan_to_num(0).clamp(min=0)
        return wiener_gain * filtered[:, 0].double() * problem.scale.max()

    def merge_frames(self, images: Tensor) -> Tensor:
        """Return the video from (frame + 1, height, width) `images`, whose last is the mean."""
        offset, noise_std = images[-1].mean(), self.image_noise.square().mean().sqrt()
        normalized = ((images - offset) / noise_std).float()
        frames, noise = normalized[:-1], (self.image_noise / noise_std).float()
        merged = _restore_significant_changes(
            _average_frames(frames, normalized[-1]), frames, noise
        )
        video = merged.double() * noise_std + offset
        return video + self._recover_detail(video, merged)


def decompose_frames(stack: Stack, noise_std: Tensor) -> StackDecomposition:
    """Return the frames of `stack`, which have the (frame, 1) `noise_std`, and their mean."""
    problem, y = stack.build_problem(stack.measurements, noise_std), stack.measurements
    signs = sample_signs(
        problem.measurements.shape, problem.measurements, create_generator(_PROBE_SEED)
    )
    noise = signs * problem.noise_variance.sqrt()
    image_noise = problem.gram.compute_correction(noise, problem.regularization)[:, 0]
    image_noise = image_noise * problem.scale[..., None]
    if image_noise.square().mean().sqrt() <= _MIN_NORMALIZED_NOISE_STD * problem.scale.max():
        return StackDecomposition(y, noise_std, keep_channels)
    return StackDecomposition(
        torch.cat([y, y.mean(0, keepdim=True)]),
        torch.cat([noise_std, noise_std.norm(dim=0, keepdim=True) / len(y)]),
        _FrameMerger(problem, noise, image_noise).merge_frames,
    )
