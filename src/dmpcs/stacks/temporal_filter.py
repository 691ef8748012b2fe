"""Motion-compensated averaging over time."""

import torch
from torch import Tensor

from dmpcs.numerics.filters import compute_local_power
from dmpcs.numerics.optical_flow import estimate_flow, refine_flow, warp_images

# Chosen on a validation video.
_TEMPORAL_RADIUS = 8
_WINDOW_SIGMA = 2.0  # In pixels.
_MATCH_VARIANCE = 4.5  # Relative to that of the guide's noise.


def _sum_later_frames(video: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
    """Return each frame's weighted sum of motion-compensated later frames, and of the weights."""
    total, total_weight = torch.zeros_like(video), torch.zeros_like(guide[:, None])
    sources = torch.cat([guide[:, None], video], 1)
    flow = adjacent_flow = estimate_flow(guide[:-1], guide[1:])
    for offset in range(1, min(_TEMPORAL_RADIUS + 1, len(video))):
        if offset > 1:
            flow = flow[:-1] + warp_images(adjacent_flow[offset - 1 :], flow[:-1])
        flow = refine_flow(guide[:-offset], guide[offset:], flow)
        warped = warp_images(sources[offset:], flow)
        mismatch = compute_local_power(warped[:, :1] - guide[:-offset, None], _WINDOW_SIGMA)
        weight = torch.exp(-mismatch / _MATCH_VARIANCE)
        total[:-offset] += weight * warped[:, 1:]
        total_weight[:-offset] += weight
    return total, total_weight


def filter_along_motion(video: Tensor, guide: Tensor) -> Tensor:
    """Average each pixel of `video` over the nearby frames in which `guide` shows the same content.

    Args:
        video: (frame, channel, height, width), with at least 2 frames.
        guide: (frame, height, width), in units of its noise's standard deviation.
    """
    later, later_weight = _sum_later_frames(video, guide)
    earlier, earlier_weight = (x.flip(0) for x in _sum_later_frames(video.flip(0), guide.flip(0)))
    return (video + later + earlier) / (1 + later_weight + earlier_weight)
