"""The eigendecomposition of A C A^T in float32, for a large, well-conditioned matrix.

It also keeps the eigenvectors apart from the matrix, which saves their product and a copy.
"""

import torch
from torch import Tensor

from dmpcs.numerics.linalg import compute_gram_matrix
from dmpcs.numerics.transforms import dct
from dmpcs.operators.base import LinearOperator
from dmpcs.operators.gram import DiagonalGramFactorization, GramFactorization
from dmpcs.operators.rotated import RotatedOperator, compute_reflector, estimate_row_variances

_ROWS_PER_CHUNK = 64
_MIN_RELATIVE_EIGENVALUE = 1e-5
_MAX_COUPLING = 0.1  # Of the smallest eigenvalue that is accepted.


class SinglePrecisionFactorization(DiagonalGramFactorization):
    """`operator` is in the eigenbasis of G, whose eigenvalues are `variances`."""

    operator: RotatedOperator
    has_explicit_patterns = True

    def __init__(self, operator: RotatedOperator, exponent: float, variances: Tensor) -> None:
        super().__init__(operator, exponent, variances.device)
        self.variances = variances
        self.row_energies = estimate_row_variances(operator, torch.ones_like(self.prior_variance))

    def rotate(self, measurements: Tensor) -> tuple[Tensor, Tensor]:
        return self.operator.rotate(measurements), measurements[:, :0]


def _compute_reflected_gram(patterns: Tensor, prior_variance: Tensor, reflector: Tensor) -> Tensor:
    weighted = prior_variance.new_empty(patterns.shape)
    for source, target in zip(
        patterns.split(_ROWS_PER_CHUNK), weighted.split(_ROWS_PER_CHUNK), strict=True
    ):
        torch.mul(dct(source.float()), prior_variance.sqrt(), out=target)
    weighted = weighted.flatten(1)
    return compute_gram_matrix(weighted.addr_(reflector, reflector @ weighted, alpha=-2))


def _compute_eigenpairs(matrix: Tensor) -> tuple[Tensor, Tensor]:
    if matrix.device.type != "cpu":
        return torch.linalg.eigh(matrix)
    from scipy.linalg import eigh  # Slow to import, but a third faster than torch's on a CPU.

    eigenvalues, eigenvectors = eigh(matrix.numpy().T, overwrite_a=True, driver="evd")
    return torch.from_numpy(eigenvalues), torch.from_numpy(eigenvectors)


def factorize_in_single_precision(
    operator: LinearOperator, patterns: Tensor, exponent: float
) -> SinglePrecisionFactorization | None:
    """Factorize `operator`, whose rows are the (measurement_count, height, width) `patterns`.

    Returns None if float32 cannot resolve the smallest eigenvalue.
    """
    unrotated = GramFactorization(operator, exponent, patterns.device)
    reflector = compute_reflector(unrotated)
    gram = _compute_reflected_gram(patterns, unrotated.prior_variance, reflector.float())
    first_variance, norm = gram[0, 0].clone(), gram[1:, 1:].norm()
    coupling = gram[0, 1:].square().sum() / first_variance
    is_dominant = coupling < _MAX_COUPLING * _MIN_RELATIVE_EIGENVALUE * norm < first_variance
    if is_dominant:  # Substitute a value that is just the largest, so that it sorts last.
        gram[0], gram[:, 0], gram[0, 0] = 0, 0, 2 * norm
    shifted = gram.clone()
    shifted.diagonal().sub_(_MIN_RELATIVE_EIGENVALUE * gram.norm())
    if torch.linalg.cholesky_ex(shifted).info or not norm.isfinite():
        return None
    variances, rotation = _compute_eigenpairs(gram)
    if is_dominant:
        variances[-1] = first_variance
    rotated = RotatedOperator(operator, reflector, rotation)
    return SinglePrecisionFactorization(rotated, exponent, variances)
