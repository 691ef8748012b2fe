"""Dense optical flow by the method of Lucas and Kanade (1981).

Images are (batch, height, width). A flow is (batch, 2, height, width): the horizontal and the
vertical displacement in pixels, from a position in the target to the same point in the source.
"""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from dmpcs.numerics.filters import apply_gaussian_blur

_WINDOW_SIGMA = 4.0
_FINEST_SIGMA = 0.5
_COARSE_SIGMAS = (3.0, 2.0, 1.0)  # For images of up to `_REFERENCE_SIZE` pixels.
_REFERENCE_SIZE = 64
_REGULARIZATION = 0.01  # It pulls the flow to zero where the gradient is below the noise.


def warp_images(images: Tensor, flow: Tensor) -> Tensor:
    """Sample (batch, channel, height, width) `images` at the positions displaced by `flow`."""
    height, width = images.shape[2:]
    columns, rows = (torch.arange(size, device=flow.device) + 0.5 for size in (width, height))
    grid = torch.stack([(flow[:, 0] + columns) / width, (flow[:, 1] + rows[:, None]) / height], -1)
    return grid_sample(images, 2 * grid - 1, "bicubic", "border", align_corners=False)


def refine_flow(
    target: Tensor, source: Tensor, flow: Tensor, sigma: float = _FINEST_SIGMA
) -> Tensor:
    """Return `flow` after one Gauss-Newton step on images blurred by `sigma` pixels.

    `target` and `source` are in units of their noise's standard deviation.
    """
    target = apply_gaussian_blur(target, sigma)
    warped = warp_images(apply_gaussian_blur(source, sigma)[:, None], flow)[:, 0]
    mean = pad((target + warped) / 4, (1, 1, 1, 1), "replicate")
    dx, dy = mean[:, 1:-1, 2:] - mean[:, 1:-1, :-2], mean[:, 2:, 1:-1] - mean[:, :-2, 1:-1]
    difference = target - warped + dx * flow[:, 0] + dy * flow[:, 1]
    products = torch.stack([dx * dx, dx * dy, dy * dy, dx * difference, dy * difference])
    xx, xy, yy, x, y = apply_gaussian_blur(products, _WINDOW_SIGMA * max(1, sigma))
    # The second term covers rounding errors of the blur when the noise is very low.
    loading = _REGULARIZATION / (2 * sigma) ** 3 + 1e-4 * (xx + yy).mean((1, 2), keepdim=True)
    xx, yy = xx + loading, yy + loading
    flow = torch.stack([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)[:, None]
    return flow.nan_to_num(0, 0, 0)


def estimate_flow(target: Tensor, source: Tensor) -> Tensor:
    """Return the flow from `target` to `source`, from coarse to fine, as for `refine_flow`."""
    flow, sigmas = target.new_zeros(len(target), 2, *target.shape[1:]), [*_COARSE_SIGMAS]
    while sigmas[0] < _COARSE_SIGMAS[0] * max(target.shape[1:]) / _REFERENCE_SIZE:
        sigmas.insert(0, 2 * sigmas[0])
    for sigma in (*sigmas, _FINEST_SIGMA):
        flow = refine_flow(target, source, flow, sigma)
    return flow
