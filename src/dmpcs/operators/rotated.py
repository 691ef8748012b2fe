"""An operator followed by a change of measurement basis, for matrices too large to copy.

Non-negative patterns share their mean, which gives A C A^T one eigenvalue about 1e7 times the
smallest. A reflection confines it to the first measurement, so that float32 resolves the others.
"""

from torch import Tensor
from torch.nn.functional import normalize

from dmpcs.numerics.linalg import compute_inner_product, create_generator, sample_signs
from dmpcs.numerics.transforms import idct
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.gram import GramFactorization

_POWER_ITERATION_COUNT = 4
_PROBE_COUNT, _PROBES_PER_CHUNK = 128, 32


def compute_reflector(gram: GramFactorization) -> Tensor:
    """Return the Householder vector that maps a dominant eigenvector of `gram` to axis 0.

    It is a float64 (measurement_count,) unit vector.
    """
    vector = gram.trace_probe.double() + 2
    for _ in range(_POWER_ITERATION_COUNT):
        vector = gram.apply_gram(normalize(vector))
    reflector = normalize(vector, eps=1e-300)[0]
    reflector[0] += reflector.new_ones(()).copysign(reflector[0])
    return normalize(reflector, dim=0)


class RotatedOperator(LinearOperator):
    """`operator`, then the reflection by `reflector`, then the orthogonal `rotation` if any."""

    def __init__(
        self, operator: LinearOperator, reflector: Tensor, rotation: Tensor | None = None
    ) -> None:
        super().__init__()
        self._operator, self._reflector, self._rotation = operator, reflector, rotation
        self.input_shape, self.measurement_count = operator.input_shape, operator.measurement_count

    def _reflect(self, measurements: Tensor) -> Tensor:
        projection = compute_inner_product(measurements, self._reflector)
        return (measurements - 2 * projection * self._reflector).to(measurements.dtype)

    def rotate(self, measurements: Tensor) -> Tensor:
        """Return (batch, measurement_count) `measurements` of `operator` in the new basis."""
        reflected = self._reflect(measurements)
        if self._rotation is None:
            return reflected
        return (reflected.float() @ self._rotation).to(measurements.dtype)

    def forward(self, images: Tensor) -> Tensor:
        return self.rotate(self._operator(images))

    def adjoint(self, measurements: Tensor) -> Tensor:
        if self._rotation is not None:
            measurements = (measurements.float() @ self._rotation.T).to(measurements.dtype)
        return self._operator.adjoint(self._reflect(measurements))


def estimate_row_variances(operator: LinearOperator, variance: Tensor) -> Tensor:
    """Estimate the diagonal of A C A^T, to about 12%, where C has the DCT `variance`."""
    generator, shape = create_generator(0), (_PROBES_PER_CHUNK, *operator.input_shape)
    total = variance.new_zeros(operator.measurement_count)
    for _ in range(_PROBE_COUNT // _PROBES_PER_CHUNK):
        probes = idct(sample_signs(shape, variance, generator) * variance.sqrt())
        total += operator(probes).square().sum(0)
    return total / _PROBE_COUNT
