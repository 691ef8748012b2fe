"""Operators on a binned image, which bound the cost of testing a large acquisition.

Tests need far fewer pixels than a reconstruction does. They treat the detail within a bin as noise.
"""

import math
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dmpcs.numerics.spectrum import compute_natural_image_spectrum
from dmpcs.numerics.transforms import compute_radial_frequency
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.dense import DenseOperator
from dmpcs.operators.subsampled import SubsampledOperator

MAX_WALSH_PIXEL_COUNT = 1 << 16
_MAX_DENSE_ENTRY_COUNT, _MIN_DENSE_PIXEL_LIMIT = 1 << 24, 1 << 12
_CHUNK_SIZE = 1 << 18


def _select_bin_size(shape: tuple[int, int], max_pixel_count: int) -> tuple[int, tuple[int, int]]:
    """Return the smallest power of two that bins `shape` to `max_pixel_count`, and the result."""
    bin_size = 1
    while math.prod(shape) > max_pixel_count:
        bin_size, shape = 2 * bin_size, (-(-shape[0] // 2), -(-shape[1] // 2))
    return bin_size, shape


class BinnedWalshOperator(LinearOperator):
    """The Hadamard `operator` on a binned image. Patterns that vary within a bin measure 0."""

    def __init__(self, operator: SubsampledOperator) -> None:
        super().__init__()
        full_height, full_width = full_shape = operator.input_shape[1:]
        height, width = shape = _select_bin_size(full_shape, MAX_WALSH_PIXEL_COUNT)[1]
        rows, columns = np.divmod(operator.indices.numpy(), full_width)
        # The low bits of a natural index select the sign changes within a bin.
        rows, row_details = np.divmod(rows, full_height // height)
        columns, column_details = np.divmod(columns, full_width // width)
        self.is_resolved = torch.from_numpy(row_details + column_details == 0)
        indices = torch.from_numpy(rows * width + columns)[self.is_resolved]
        self._positions = self.is_resolved.nonzero()[:, 0]
        self._resolved = SubsampledOperator(operator.transform, shape, indices)
        self.input_shape, self.measurement_count = (1, *shape), operator.measurement_count

    def forward(self, images: Tensor) -> Tensor:
        zeros = images.new_zeros(len(images), self.measurement_count)
        return zeros.index_copy(1, self._positions, self._resolved(images))

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self._resolved.adjoint(measurements.index_select(1, self._positions))


def bin_dense_operator(operator: LinearOperator) -> tuple[LinearOperator, Tensor]:
    """Return the full-image `operator` on a binned image, with patterns in floating point.

    Also returns the (measurement,) variances that the detail within the bins adds.
    """
    row_count, shape = operator.measurement_count, operator.input_shape[1:]
    max_pixel_count = max(_MAX_DENSE_ENTRY_COUNT // row_count, _MIN_DENSE_PIXEL_LIMIT)
    bin_size, binned_shape = _select_bin_size(shape, max_pixel_count)
    if bin_size == 1:
        patterns = operator.compute_patterns(torch.arange(row_count))
        return DenseOperator(patterns, shape), torch.zeros(row_count)

    def sum_bins(images: Tensor) -> Tensor:
        if shape[0] % bin_size or shape[1] % bin_size:
            images = pad(images, (0, -shape[1] % bin_size, 0, -shape[0] % bin_size))
        # Sums of slices are several times faster than pooling.
        rows = reduce(torch.add, (images[:, start::bin_size] for start in range(bin_size)))
        return reduce(torch.add, (rows[:, :, start::bin_size] for start in range(bin_size)))

    bin_areas = sum_bins(torch.ones(1, *shape))
    binned, detail_energies = torch.empty(row_count, *binned_shape), torch.empty(row_count)
    for indices in torch.arange(row_count).split(max(1, _CHUNK_SIZE // math.prod(shape))):
        patterns = operator.compute_patterns(indices)
        binned[indices] = sums = sum_bins(patterns)
        resolved_energies = (sums.square() / bin_areas).sum((1, 2))
        detail_energies[indices] = patterns.flatten(1).norm(dim=1).square() - resolved_energies
    # The image spectrum applies to the binned image, and continues above its Nyquist frequency.
    frequencies = bin_size * compute_radial_frequency(*shape)
    spectrum = compute_natural_image_spectrum(frequencies[frequencies > 1])
    variances = detail_energies.relu() * bin_areas.max() * spectrum.mean()
    return DenseOperator(binned, binned_shape), variances
