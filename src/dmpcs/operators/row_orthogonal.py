"""One component of the `spectral` operator: a channel, or jointly sampled channels.

Stored measurements depend on every choice here, so random values and orders use integers and
raw PCG64 bits only. docs/formats.md is the specification.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dmpcs.numerics.linalg import solve_conjugate_gradient
from dmpcs.numerics.transforms import PartialHartley, dct, idct
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.gram import GramFactorization
from dmpcs.operators.ordering import compute_squared_radii, find_smallest_indices

if TYPE_CHECKING:
    from dmpcs.operators.spectral import SpectralSpec


def _sample_sort_keys(bit_generator: np.random.PCG64, length: int) -> np.ndarray:
    """Return keys with 32 random high bits. The low bits hold the index, which breaks ties."""
    keys = bit_generator.random_raw(length)
    keys &= np.uint64(0xFFFFFFFF << 32)
    keys |= np.arange(length, dtype=np.uint64)
    return keys


def _extract_indices(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.uint32).astype(np.int64)


class RowOrthogonalOperator(LinearOperator):
    """Measures the lowest DCT coefficients directly, and the others through P H D w.

    w weights the coefficients by frequency, D permutes them and flips signs, H is the Hartley
    transform and P selects outputs. So the rows are orthonormal in weighted coordinates.
    `component_index` selects one of `spec.components`.
    """

    low_frequency_indices: Tensor
    high_frequency_indices: Tensor
    """Indices into the flattened (channel, height, width) coefficients, already permuted."""
    merge_indices: Tensor
    weights: Tensor
    """w with the signs of D, in the order of `high_frequency_indices`."""

    def __init__(self, spec: SpectralSpec, component_index: int) -> None:
        super().__init__()
        self.channel_spec = spec.components[component_index]
        self.low_frequency_counts = spec.get_low_frequency_counts(component_index)
        self.projection_count = self.channel_spec.projection_count
        self.input_shape = len(self.low_frequency_counts), spec.height, spec.width
        self.measurement_count = spec.component_measurement_counts[component_index]
        pixel_count = spec.height * spec.width
        self.sampling_rate = self.measurement_count / pixel_count
        """Measurements per pixel, which can exceed 1 for jointly sampled channels."""

        radii, counts = compute_squared_radii(spec.height, spec.width), self.low_frequency_counts
        lowest = find_smallest_indices(radii, min(max(counts) + 1, pixel_count))
        low = np.concatenate([c * pixel_count + lowest[:count] for c, count in enumerate(counts)])
        high = np.delete(np.arange(math.prod(self.input_shape), dtype=np.int32), low)
        frequency = np.sqrt(radii) / pixel_count
        self.cutoff_frequencies = [
            float(frequency[lowest[count:]].min(initial=math.inf)) - 1e-6 for count in counts
        ]
        """For each channel, the frequency below which every coefficient is measured directly."""

        bit_generator = np.random.PCG64([spec.seed, component_index])
        high = high[_extract_indices(np.sort(_sample_sort_keys(bit_generator, high.size)))]
        signs = 1 - 2 * (bit_generator.random_raw(high.size) >> np.uint64(63)).astype(np.int8)
        keys = _sample_sort_keys(bit_generator, high.size)
        if self.projection_count:
            keys.partition(self.projection_count - 1)
        selected_indices = np.sort(_extract_indices(keys[: self.projection_count]))
        del keys
        self.hartley = PartialHartley(high.size, torch.from_numpy(selected_indices))
        self.undersampling_ratio = self.projection_count / max(high.size, 1)
        """d, the number of random projections per high-frequency coefficient."""

        self._channel_weights = [1.0, *(channel.weight for channel in spec.joint_channels)]
        profile = (frequency + self.channel_spec.frequency_offset) ** -self.channel_spec.exponent
        weights = np.outer(self._channel_weights, profile).ravel()[high]
        # A mean square of 1 gives the random projections the energy of the direct measurements.
        self._weight_norm = math.sqrt(np.mean(weights**2)) if high.size else 1.0
        self.total_noise_gain = float(np.sum((self._weight_norm / weights) ** 2))
        """The sum of 1 / w^2: the image energy of unit white noise on the weighted coefficients."""
        weights *= signs / self._weight_norm
        self.register_buffer("weights", torch.from_numpy(weights).float())
        merge_indices = np.empty(low.size + high.size, np.int32)
        merge_indices[low], merge_indices[high] = np.split(
            np.arange(merge_indices.size, dtype=np.int32), [low.size]
        )
        self.register_buffer("low_frequency_indices", torch.from_numpy(low))
        self.register_buffer("high_frequency_indices", torch.from_numpy(high))
        self.register_buffer("merge_indices", torch.from_numpy(merge_indices))

    def forward(self, images: Tensor) -> Tensor:
        low, high = self.split_coefficients(dct(images))
        return torch.cat([low, self.apply_hartley(high)], 1)

    def adjoint(self, measurements: Tensor) -> Tensor:
        low, projections = self.split_measurements(measurements)
        high = self.apply_hartley_adjoint(projections) * self.weights * self.weights
        return idct(self.merge_coefficients(low, high))

    def split_measurements(self, measurements: Tensor) -> tuple[Tensor, Tensor]:
        """Split (batch, measurement_count) into low-frequency values and random projections."""
        low_count = self.measurement_count - self.projection_count
        return measurements[:, :low_count], measurements[:, low_count:]

    def split_coefficients(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Split (batch, *input_shape) DCT coefficients into low and weighted high frequencies."""
        flat = coefficients.flatten(1)
        high = flat.index_select(1, self.high_frequency_indices) * self.weights
        return flat.index_select(1, self.low_frequency_indices), high

    def merge_coefficients(self, low: Tensor, high: Tensor) -> Tensor:
        """Invert `split_coefficients`, returning (batch, *input_shape) DCT coefficients."""
        concatenated = torch.cat([low, high / self.weights], 1)
        return concatenated.index_select(1, self.merge_indices).unflatten(1, self.input_shape)

    def apply_hartley(self, high: Tensor) -> Tensor:
        """Apply P H: map weighted high frequencies to (batch, projection_count)."""
        return self.hartley(high) if self.projection_count else high[:, :0]

    def apply_hartley_adjoint(self, projections: Tensor) -> Tensor:
        """Apply (P H)^T: map (batch, projection_count) to weighted high frequencies."""
        if not self.projection_count:
            return projections.new_zeros(len(projections), len(self.weights))
        return self.hartley.adjoint(projections)

    def compute_noise_gain(self, frequency: Tensor, channel_index: int) -> Tensor:
        """Return 1 / w^2 of the channel at `channel_index`, at each radial `frequency`."""
        norm, spec = self._weight_norm / self._channel_weights[channel_index], self.channel_spec
        return (frequency + spec.frequency_offset) ** (2 * spec.exponent) * norm**2

    def sum_by_channel(self, high: Tensor) -> Tensor:
        """Sum values on the high frequencies into (batch, channel)."""
        channel_count, height, width = self.input_shape
        channels = self.high_frequency_indices // (height * width)
        return torch.stack([(high * (channels == c)).sum(1) for c in range(channel_count)], 1)


class RowOrthogonalGram(GramFactorization):
    """The LMMSE solve in weighted coordinates, for channels of (batch, channel) `contrasts`.

    A contrast is a channel's standard deviation relative to the normalized one.
    """

    operator: RowOrthogonalOperator
    contrasts: Tensor

    def __init__(self, operator: RowOrthogonalOperator, contrasts: Tensor) -> None:
        super().__init__(operator, 1.0, contrasts.device)
        self.contrasts, self.iterated_measurement_count = contrasts, operator.projection_count
        low, high = operator.split_coefficients(
            contrasts[..., None, None] ** 2 * self.prior_variance
        )
        self.low_variance, self.high_variance = low, high * operator.weights
        self.row_energies = contrasts.new_ones(1).expand(operator.measurement_count)
        self.min_regularization = 0.0
        del self.prior_variance  # It is as large as the image.

    def compute_correction(self, residual: Tensor, regularization: Tensor) -> Tensor:
        operator = self.operator
        low, projections = operator.split_measurements(residual)

        def backproject(dual: Tensor) -> Tensor:
            return self.high_variance * operator.apply_hartley_adjoint(dual)

        dual = solve_conjugate_gradient(
            lambda v: operator.apply_hartley(backproject(v)) + regularization * v, projections
        )
        low = low * (self.low_variance / (self.low_variance + regularization))
        return idct(operator.merge_coefficients(low, backproject(dual)))
