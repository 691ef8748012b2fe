"""Deciding between pattern orders that fit equally well, and give different images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmpcs.acquisition.hypotheses import AcquisitionHypothesis, PatternCandidate
from dmpcs.acquisition.isolated_coefficients import split_measurements
from dmpcs.acquisition.likelihood import build_initial_precision
from dmpcs.acquisition.messages import describe_ambiguous_order, describe_assumed_order
from dmpcs.acquisition.search import HypothesisSearch
from dmpcs.errors import DmpcsError

_TIE_MARGIN, _DEFAULT_TIE_MARGIN = 2.0, 0.5  # In nats.
_MIN_RELATIVE_DIFFERENCE = 0.03


def _estimate_image(search: HypothesisSearch, hypothesis: AcquisitionHypothesis) -> np.ndarray:
    y, covariance = search.arrange(hypothesis)[0], search.get_covariance(hypothesis)
    y = y / y.nan_to_num().norm()
    precision = build_initial_precision(y, covariance)
    residual = precision.compute_rotated_residual(y.nan_to_num())
    if search.evaluate(hypothesis).coefficient_count:  # The rest is noise.
        residual = split_measurements(y, covariance).coefficients
    image = covariance.estimate_images(residual[None], precision.noise_variance)
    return (image[0, 0] + precision.fit_coefficients(y.nan_to_num())[0]).numpy()


def _are_equivalent(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the two images are about equal, after any flip or transposition."""
    variants = (np.rot90(image, turns) for image in (second, second.T) for turns in range(4))
    distance = min(np.linalg.norm(first - x) for x in variants if x.shape == first.shape)
    return bool(distance < _MIN_RELATIVE_DIFFERENCE * np.linalg.norm(first))


def resolve_tied_orders(
    search: HypothesisSearch, best: AcquisitionHypothesis, candidates: Sequence[PatternCandidate]
) -> tuple[AcquisitionHypothesis, list[str]]:
    """Return `best` or the default order, and a description of what was detected or assumed.

    The default, `candidates[0]`, wins a tie. Raises `DmpcsError` for a tie between other orders.
    """
    default, evidence = replace(best, candidate=candidates[0]), search.evaluate(best)
    ranking = search.rank(replace(best, candidate=c) for c in candidates if c.is_allowed)
    min_score = evidence.score - _TIE_MARGIN - evidence.tolerance
    if search.evaluate(default).score > min_score:  # Name only those that fit at least as well.
        best, min_score = default, search.evaluate(default).score - _DEFAULT_TIE_MARGIN
    ties = [
        other.candidate
        for other in ranking
        if other != best
        and search.evaluate(other).score > min_score
        and not _are_equivalent(_estimate_image(search, best), _estimate_image(search, other))
    ]
    if best == default:
        return best, [describe_assumed_order(ties)] if ties else []
    if ties:
        raise DmpcsError(describe_ambiguous_order([best.candidate, *ties]))
    return best, [f"detected {best.candidate.options}"]
