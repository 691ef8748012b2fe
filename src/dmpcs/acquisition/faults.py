"""The joint estimate of offset, drift and outliers in one channel's measurements:

y[t] = (A x)[t] + baseline(t) + noise[t], with some y[t] missing or wrong.
"""

import math

from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.likelihood import (
    build_initial_precision,
    fit_gaussian_model,
    remove_gross_outliers,
)
from dmpcs.acquisition.outliers import remove_outliers, remove_suspects
from dmpcs.acquisition.precision import Precision
from dmpcs.acquisition.sparse_fit import SparseFit, SparseSolver
from dmpcs.acquisition.splines import BASIS_SIZES

_MIN_PATTERNS_PER_SPLINE = 16
_MIN_STATISTIC, _MIN_STATISTIC_PER_SPLINE = 6.0, 2.0  # Chi-squared.
_MIN_GAIN, _MIN_GAIN_PER_SPLINE = 10.0, 2.0  # In nats.
_ROUND_COUNT = 2


def select_baseline(
    y: Tensor, solver: SparseSolver, precision: Precision, max_size: int = BASIS_SIZES[-1]
) -> SparseFit:
    """Fit the finite (measurement,) `y` with the fewest splines that it significantly needs.

    `precision` gives the missing measurements. A `max_size` of 1 allows only a constant offset.
    """
    covariance = precision.covariance
    max_size = min(max_size, max(1, covariance.spec.pattern_count // _MIN_PATTERNS_PER_SPLINE))
    fit = solver.fit(y, precision.replace(basis=covariance.build_basis(0)))
    for size in (size for size in BASIS_SIZES if 0 < size <= max_size):
        added_count = size - len(fit.precision.basis)
        precision = precision.replace(basis=covariance.build_basis(size))
        # A score test, which needs no further fit, rules out most sizes.
        statistic = len(y) * precision.compute_nuisance_fraction(fit.dual)
        if statistic > _MIN_STATISTIC + _MIN_STATISTIC_PER_SPLINE * added_count:
            trial = solver.fit(y, precision)
            if trial.compute_gain_over(fit) > _MIN_GAIN + _MIN_GAIN_PER_SPLINE * added_count:
                fit = trial
    return fit


def build_solver(
    y: Tensor, covariance: MeasurementCovariance, is_missing: Tensor
) -> tuple[SparseSolver, Precision]:
    """Return the solver and the precision for the noise level of the finite (measurement,) `y`."""
    precision = build_initial_precision(y.masked_fill(is_missing, math.nan), covariance)
    noise_variance = fit_gaussian_model(y, remove_gross_outliers(y, precision)).noise_variance
    noise_variance = min(noise_variance, covariance.typical_variance)
    precision = Precision(covariance, noise_variance, precision.basis[:0], is_missing)
    return SparseSolver(precision), precision


def fit_faults(
    y: Tensor, solver: SparseSolver, precision: Precision, suspected_errors: Tensor | None
) -> SparseFit:
    """Fit the finite (measurement,) `y`. `suspected_errors` are as for `remove_suspects`.

    The fit's `precision` has the baseline's basis, and marks the outliers as missing.
    """
    fit = select_baseline(y, solver, precision)
    if suspected_errors is not None:
        fit = remove_suspects(y, solver, fit, suspected_errors)
    for _ in range(_ROUND_COUNT):
        if (cleaned := remove_outliers(y, solver, fit)) is fit:
            break
        # Large outliers hide a drift, which in turn hides small outliers.
        basis_size, fit = len(fit.precision.basis), select_baseline(y, solver, cleaned.precision)
        if len(fit.precision.basis) == basis_size:
            break
    return fit
