"""The Gaussian model of one channel's measurements, y = A x + noise, for a natural image x.

The covariance A C A^T is diagonal in a known orthogonal basis, exactly or approximately.
Measurement vectors are float64 with the measurement axis last.
"""

import math
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dmpcs.acquisition.binning import MAX_WALSH_PIXEL_COUNT, BinnedWalshOperator, bin_dense_operator
from dmpcs.acquisition.splines import build_spline_basis
from dmpcs.numerics.linalg import compute_gram_matrix, create_generator, sample_signs
from dmpcs.numerics.transforms import dct, idct
from dmpcs.operators.blocks import merge_blocks, split_blocks
from dmpcs.operators.gram import compute_prior_variance
from dmpcs.operators.hadamard_orders import convert_to_sequencies
from dmpcs.operators.specs import OperatorSpec
from dmpcs.operators.subsampled import SubsampledOperator

_CPU = torch.device("cpu")
# Correlations between groups of rows are ignored, which keeps the cost linear.
_GROUP_SIZE, _BINNED_GROUP_SIZE = 512, 256
_PROBE_PIXEL_COUNT, _MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 1 << 22, 12, 128
_NULL_SPACE_THRESHOLD = 1e-6  # Relative to the norm of a pattern, in float32.


def _compute_walsh_variances(operator: SubsampledOperator, image_shape: tuple[int, int]) -> Tensor:
    """Return the variances of Walsh coefficients, which are largest along the two axes."""
    sequencies = convert_to_sequencies(operator.indices.numpy(), operator.input_shape[1:])
    u, v = (values / size for values, size in zip(sequencies, image_shape, strict=True))
    isotropic, separable = (np.hypot(u, v) + 0.012) ** -1.1, ((u + 0.012) * (v + 0.012)) ** -0.65
    return torch.from_numpy(1e-3 * isotropic * separable)


class MeasurementCovariance:
    """A C A^T for the single-channel `spec`, as `variances` in the basis of `rotate`.

    If `may_bin` is set, `operator` applies to a binned image where the full one is expensive.
    """

    def __init__(self, spec: OperatorSpec, may_bin: bool = True) -> None:
        components = spec.build().decompose(torch.zeros(1, spec.measurement_count), "gray")[0]
        self.spec = spec
        self.operator = self.full_operator = components[0].operator
        self.measurement_count = spec.measurement_count
        self.block_count = spec.measurement_count // spec.pattern_count
        self.is_walsh = spec.has_binary_patterns and not spec.is_dense
        walsh_operator = cast(SubsampledOperator, self.full_operator)
        is_resolved, detail_variances = torch.tensor(True), torch.zeros(spec.pattern_count)
        if may_bin and self.is_walsh and math.prod(spec.shape) > MAX_WALSH_PIXEL_COUNT:
            self.operator = BinnedWalshOperator(walsh_operator)
            is_resolved = self.operator.is_resolved
        elif may_bin and spec.is_dense and spec.shape == spec.pattern_shape:
            self.operator, detail_variances = bin_dense_operator(self.full_operator)
        self.image_shape = self.operator.input_shape[1:]
        self.is_binned = self.image_shape != spec.shape
        self._block_shape = self.image_shape if self.is_binned else spec.pattern_shape
        self._group_size = _BINNED_GROUP_SIZE if self.is_binned else _GROUP_SIZE
        self.flat_response = self.measure(torch.ones(1, *self.operator.input_shape))[0]
        """The measurements of an image whose pixels are all 1."""
        self._eigenvectors: list[Tensor] = []
        if spec.is_dense:
            self.variances = self._diagonalize_groups(detail_variances)
        elif self.is_walsh:
            self.variances = _compute_walsh_variances(walsh_operator, self.image_shape)
            detail_variances = self.variances * ~is_resolved
        else:
            self.variances = self._estimate_variances()
        self.detail_variances = detail_variances.double().repeat(self.block_count)
        """The part of each measurement's variance that comes from the detail within the bins."""
        self.typical_variance = float(self.variances[self.variances > 0].median())

    @property
    def is_diagonal(self) -> bool:
        """Whether `rotate` is the identity."""
        return not self._eigenvectors

    @property
    def has_exact_estimate(self) -> bool:
        """Whether `estimate_images` reproduces the measurements, and so has an unbiased norm."""
        return self.is_walsh or len(self._eigenvectors) == 1

    @cached_property
    def mean_index(self) -> int | None:
        """The index of the pattern that alone measures the image's mean, if there is one."""
        energies = self.flat_response.square()
        return int(energies.argmax()) if energies.max() > 0.99 * energies.sum() > 1e-6 else None

    @cached_property
    def is_in_partial_block(self) -> Tensor:
        """(measurement,): whether the image's edge cuts the block, which the model ignores."""
        blocks = split_blocks(torch.ones(1, *self.operator.input_shape), self._block_shape)
        return (blocks[0].amin((1, 2)) == 0).repeat_interleave(self.spec.pattern_count)

    @cached_property
    def _prior_variance(self) -> Tensor:
        return compute_prior_variance(self._block_shape, 1.0, _CPU)

    @cached_property
    def _squared_eigenvectors(self) -> list[Tensor]:
        return [vectors.T**2 for vectors in self._eigenvectors]

    @cached_property
    def random_signs(self) -> Tensor:
        """A fixed (measurement_count,) vector of random signs."""
        return sample_signs((self.measurement_count,), self.variances, create_generator(0))

    def _estimate_variances(self) -> Tensor:
        """Estimate the diagonal of A C A^T from random images. It is exact for cosines."""
        pixel_count, generator = math.prod(self.spec.pattern_shape), create_generator(0)
        probe_count = min(
            max(_PROBE_PIXEL_COUNT // pixel_count, _MIN_PROBE_COUNT), _MAX_PROBE_COUNT
        )
        shape = probe_count, *self.operator.input_shape
        signs = sample_signs(shape, self._prior_variance, generator)
        return self.measure(idct(signs * self._prior_variance.sqrt())).square().mean(0)

    def _diagonalize_groups(self, detail_variances: Tensor) -> Tensor:
        """Store the eigenvectors of each group of a block's rows, and return the eigenvalues."""
        eigenvalues = []
        for indices in torch.arange(self.spec.pattern_count).split(self._group_size):
            weighted = dct(self.operator.compute_patterns(indices)) * self._prior_variance.sqrt()
            # The mean of 0/1 patterns would exhaust the precision of float32.
            means, details = weighted.flatten(1)[:, :1].double(), weighted.flatten(1)[:, 1:]
            gram = compute_gram_matrix(details).double() + detail_variances[indices].diag()
            values, vectors = torch.linalg.eigh(gram + means * means.T)
            floor = _NULL_SPACE_THRESHOLD * gram.diagonal().mean()
            eigenvalues.append(values * (values > floor))
            self._eigenvectors.append(vectors)
        return torch.cat(eigenvalues).repeat(self.block_count)

    def build_basis(self, size: int) -> Tensor:
        """Return `size` smooth functions of the pattern index, as (size, measurement_count)."""
        return build_spline_basis(self.spec.pattern_count, self.block_count, size)

    def measure(self, images: Tensor) -> Tensor:
        """Return A x for (batch, 1, height, width) `images`."""
        return self.operator(images.float()).double()

    def _multiply_groups(self, vectors: Tensor, matrices: list[Tensor]) -> Tensor:
        if not matrices:
            return vectors
        groups = vectors.reshape(-1, self.spec.pattern_count).split(self._group_size, 1)
        products = [group @ matrix for group, matrix in zip(groups, matrices, strict=True)]
        return torch.cat(products, 1).reshape(vectors.shape)

    def rotate(self, measurements: Tensor) -> Tensor:
        """Map `measurements` to the basis in which they are uncorrelated."""
        return self._multiply_groups(measurements, self._eigenvectors)

    def unrotate(self, rotated: Tensor) -> Tensor:
        """Invert `rotate`."""
        return self._multiply_groups(rotated, [vectors.T for vectors in self._eigenvectors])

    def unrotate_diagonal(self, diagonal: Tensor) -> Tensor:
        """Return the diagonal of the matrix that is diag(`diagonal`) in the rotated basis."""
        return self._multiply_groups(diagonal, self._squared_eigenvectors)

    def estimate_images(self, rotated: Tensor, noise_variance: float) -> Tensor:
        """Return linear estimates (batch, 1, height, width) from (batch, measurement) `rotated`."""
        if self.is_walsh:  # Zero filling: the diagonal model is too coarse to interpolate with.
            return self.operator.adjoint(rotated.float())
        dual = self.unrotate(rotated * (self.variances > 0) / (self.variances + noise_variance))
        blocks = split_blocks(self.operator.adjoint(dual.float()), self._block_shape)
        return merge_blocks(idct(dct(blocks) * self._prior_variance), *self.image_shape)
