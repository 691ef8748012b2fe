"""Deciding how measurements belong to their patterns, or rejecting them with the cause.

A trained prior makes a plausible image out of anything, so this comes before reconstruction.
An option is advised only if the measurements fit under it.
"""

import math
from collections.abc import Sequence

import numpy as np

from dmpcs.acquisition.ambiguity import resolve_tied_orders
from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.acquisition.dither import add_dither
from dmpcs.acquisition.hypotheses import AcquisitionHypothesis, PatternCandidate
from dmpcs.acquisition.messages import (
    NO_STRUCTURE,
    OVERRIDE,
    describe_count_error,
    describe_hypothesis,
)
from dmpcs.acquisition.reshape import combine_channels
from dmpcs.acquisition.search import HypothesisSearch
from dmpcs.acquisition.streams import average_repeats, average_samples
from dmpcs.acquisition.structure import MIN_TESTABLE_COUNT, has_image_structure, is_white_noise
from dmpcs.errors import DmpcsError

_MARGIN, _MARGIN_PER_ROOT_COUNT = 10.0, 0.8  # In nats.
_MIN_TIE_GAIN = 5.0  # In nats.
_MIN_FAST_GAIN, _CONFIRMED_HYPOTHESIS_COUNT = 1.5, 2
_MAX_REPEAT_COUNT = 1024
_MAX_NEGATIVE_FRACTION = 0.93


def compute_margin(measurement_count: int) -> float:
    """Return the gain in nats from which an alternative fits clearly better than the stated one."""
    return _MARGIN + _MARGIN_PER_ROOT_COUNT * math.sqrt(measurement_count)


def _has_structure(search: HypothesisSearch, hypothesis: AcquisitionHypothesis) -> bool:
    y = search.arrange(hypothesis)[0]
    is_testable = int(y.isfinite().sum()) >= MIN_TESTABLE_COUNT
    return is_testable and has_image_structure(y, search.get_covariance(hypothesis))


def _is_white(search: HypothesisSearch, hypothesis: AcquisitionHypothesis) -> bool:
    return is_white_noise(search.arrange(hypothesis)[0], search.get_covariance(hypothesis))


def _fits_when_aligned(
    raw: np.ndarray, candidates: Sequence[PatternCandidate], pairs: bool
) -> bool:
    """Whether the (block, value) `raw` has a valid count and fits one of the allowed candidates."""
    if raw.size < MIN_TESTABLE_COUNT * (1 + pairs):
        return False
    search = HypothesisSearch(raw)
    best = search.rank(AcquisitionHypothesis(c, pairs) for c in candidates if c.is_allowed)[0]
    return best.has_valid_count(raw.shape[1]) and _has_structure(search, best)


def _find_repetition(
    stream: np.ndarray, candidates: Sequence[PatternCandidate], pairs: bool
) -> str | None:
    """Return advice if the 1-D `stream` fits once its samples or acquisitions are averaged."""
    center = np.nanmedian(stream)

    def measure_spreads(values: np.ndarray) -> np.ndarray:
        """Return the mean absolute and squared deviations, which averaging repeats preserves."""
        return np.array([np.nanmean(np.abs(values - center) ** exponent) for exponent in (1, 2)])

    counts = [n for n in range(_MAX_REPEAT_COUNT, 1, -1) if len(stream) % n == 0]
    # Samples agree throughout; video frames agree only in their largest values.
    for average, min_fractions in ((average_samples, (0.8, 0.6)), (average_repeats, (0, 0.8))):
        min_spreads = min_fractions * measure_spreads(stream)
        for count in counts:
            if (measure_spreads(means := average(stream, count)) <= min_spreads).any():
                continue
            if _fits_when_aligned(means[None], candidates, pairs):
                if average is average_samples:
                    return f"each pattern has {count} samples: use --samples {count}"
                return (
                    f"they are {count} acquisitions of {len(means):,} values: use --repeats {count}"
                    f" to average them, or --frames {count} for a video"
                )
    return None


def _reject_paired_columns(values: np.ndarray, candidates: Sequence[PatternCandidate]) -> None:
    """Raise `DmpcsError` if the two channels of `values` are positive and negative values."""
    search = HypothesisSearch(np.moveaxis(values, 0, 2).reshape(values.shape[1], -1))
    if search.could_be_pairs(0) and _fits_when_aligned(search.raw, candidates, True):
        raise DmpcsError(
            f"the two columns are positive and negative pairs: use --pairs. {OVERRIDE}"
        )


def _select_allowed_hypothesis(
    search: HypothesisSearch, candidates: Sequence[PatternCandidate], pairs: bool
) -> AcquisitionHypothesis:
    """Return the best aligned hypothesis that the options allow."""
    best, *others = search.rank(AcquisitionHypothesis(c, pairs) for c in candidates if c.is_allowed)
    if len(search.raw) > 1:  # Only the sparse fit sees the seams between blocks clearly.
        for other in others[:_CONFIRMED_HYPOTHESIS_COUNT]:
            min_gain = search.score(best) - search.score(other) + _MIN_TIE_GAIN
            if search.have_equal_spectra(other, best):
                best = other if search.compute_sparse_gain(other, best) > min_gain else best
    return best


def _find_better_hypothesis(
    search: HypothesisSearch,
    ranking: Sequence[AcquisitionHypothesis],
    stated: AcquisitionHypothesis,
    required_gain: float,
) -> AcquisitionHypothesis | None:
    """Return the first of `ranking` with a valid count that exceeds `stated` by `required_gain`."""
    alternatives = [
        h for h in ranking if h.shift or h.pairs != stated.pairs or not h.candidate.is_allowed
    ]
    valid = [h for h in alternatives if h.has_valid_count(search.raw.shape[1])]
    for hypothesis in valid[:_CONFIRMED_HYPOTHESIS_COUNT]:
        if (gain := search.score(hypothesis) - search.score(stated)) < _MIN_FAST_GAIN:
            break
        if not hypothesis.index and search.get_covariance(stated).is_walsh:
            # There are few orders and delays to try, so a smaller gain is significant.
            if gain > required_gain / 2 + search.evaluate(hypothesis).tolerance:
                return hypothesis
            continue
        # The sparse fit would take the removal of a large coefficient for a simpler image.
        is_undecided = gain < 2 * required_gain or len(search.raw) > 1  # Blocks differ in contrast.
        is_undecided &= not search.evaluate(stated).coefficient_count
        if is_undecided and search.have_equal_spectra(hypothesis, stated):
            gain += search.compute_sparse_gain(hypothesis, stated)
        if gain > required_gain:
            return hypothesis
    return None


def _decide_alignment(
    search: HypothesisSearch, candidates: Sequence[PatternCandidate], config: AcquisitionConfig
) -> AcquisitionHypothesis | None:
    """Return the hypothesis to accept, or None. Raise `DmpcsError` if the cause is known."""
    value_count = search.raw.shape[1]
    ranking = search.rank_alternatives(candidates, config.pairs)
    stated = _select_allowed_hypothesis(search, candidates, config.pairs)
    margin = compute_margin(int(search.arrange(stated)[0].isfinite().sum()))
    is_count_valid = stated.has_valid_count(value_count)
    # An invalid count is evidence of its own, so any better alternative explains it.
    required_gain = margin if is_count_valid else margin / 4
    best = _find_better_hypothesis(search, ranking, stated, required_gain)
    if not best and len(search.raw) == 1 and search.scored_count < value_count:
        may_bin = not search.get_covariance(stated).is_walsh  # Late Walsh patterns are fine detail.
        full_search = HypothesisSearch(search.raw, use_all_values=True, may_bin=may_bin)
        slips = full_search.rank_slips(stated)
        best = _find_better_hypothesis(full_search, slips, stated, compute_margin(value_count))
    if is_count_valid and not best and _is_white(search, stated):
        return stated
    has_structure = _has_structure(search, best or stated)
    if is_count_valid and not best and has_structure:
        return stated
    if len(search.raw) == 1 and (
        advice := _find_repetition(search.raw[0], candidates, config.pairs)
    ):
        raise DmpcsError(f"the {value_count:,} measurements do not fit the patterns; {advice}")
    is_explained = search.score(best or stated) > search.score(ranking[0]) - margin
    if best and is_explained and (has_structure or _is_white(search, best)):
        is_first_absent = best.index == 0 and best.shift < 0 and not config.skip
        if is_first_absent and best.candidate.is_allowed and best.pairs == config.pairs:
            return best
        raise DmpcsError(describe_hypothesis(best, config, is_count_valid))
    if not is_count_valid:
        first_values_fit = has_structure and not best and is_explained
        raise DmpcsError(describe_count_error(stated, value_count, first_values_fit))
    return None


def select_hypothesis(
    values: np.ndarray, candidates: Sequence[PatternCandidate], config: AcquisitionConfig
) -> tuple[AcquisitionHypothesis, list[str]]:
    """Return how the (channel, block, value) raw `values` belong to one of `candidates`.

    Also returns what was detected or assumed. The first candidate is the stated one. Raises
    `DmpcsError` if the values do not fit, fit clearly better under options that differ from
    `config`, or fit several other candidates equally well.
    """
    value_count, stated = values.shape[2], AcquisitionHypothesis(candidates[0], config.pairs)
    search = HypothesisSearch(add_dither(combine_channels(values)))
    measurement_count = int(search.arrange(stated)[0].isfinite().sum())
    is_testable = (
        min(measurement_count, math.prod(stated.candidate.spec.shape)) >= MIN_TESTABLE_COUNT
    )
    if not (config.check and is_testable and np.nanstd(search.raw)):
        if not stated.has_valid_count(value_count):
            raise DmpcsError(describe_count_error(stated, value_count))
        return stated, []
    if len(values) == 2 and not config.pairs:
        _reject_paired_columns(values, candidates)

    chosen = _decide_alignment(search, candidates, config)
    if not chosen and search.is_abridged(stated):  # The structure may be in the fine detail.
        search = HypothesisSearch(search.raw, use_all_values=True, may_bin=False)
        chosen = _decide_alignment(search, candidates, config)
    if not chosen:
        raise DmpcsError(NO_STRUCTURE)
    return resolve_tied_orders(search, chosen, candidates)


def validate_polarity(image: np.ndarray, is_inverted: bool) -> None:
    """Raise `DmpcsError` if the estimated `image` is negative. `is_inverted` is `--invert`."""
    if np.square(image.clip(max=0)).sum() > _MAX_NEGATIVE_FRACTION * np.square(image).sum():
        raise DmpcsError(
            "the image would be negative, so the detector or the pairs have the other polarity:"
            f" {'omit' if is_inverted else 'use'} --invert. {OVERRIDE}"
        )
