"""The search for the patterns, pairing and alignment under which measurements fit best."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dmpcs.acquisition.covariance import MeasurementCovariance
from dmpcs.acquisition.evidence import Evidence, evaluate_measurements
from dmpcs.acquisition.hypotheses import AcquisitionHypothesis, PatternCandidate
from dmpcs.acquisition.isolated_coefficients import SplitMeasurements, split_measurements
from dmpcs.acquisition.likelihood import (
    build_robust_precision,
    compute_noise_log_likelihood,
    compute_student_log_density,
)
from dmpcs.acquisition.sparse_fit import SparseSolver

_DELAY_CANDIDATE_COUNT, _SLIP_CANDIDATE_COUNT = 2, 2
_SLIP_POSITIONS = (0.9, 0.75, 0.6, 0.45, 0.3, 0.15, 0.07, 0.03, 0.01)
_PREFIX_LENGTH = 4096
_MAX_LOG_VARIANCE_GAP = 0.03
_MIN_REFINED_GAIN, _MAX_SLIP_DEFICIT = 4.0, 30.0  # In nats.


class HypothesisSearch:
    """Scores hypotheses about one channel's (block, value) `raw` measurements.

    The evidence saturates early, so the scores use only the first `scored_count` values unless
    `use_all_values` is set, and a binned image unless `may_bin` is unset.
    """

    def __init__(self, raw: np.ndarray, use_all_values: bool = False, may_bin: bool = True) -> None:
        self.raw, self._may_bin = raw, may_bin
        self.scored_count = raw.shape[1] if use_all_values else min(raw.shape[1], _PREFIX_LENGTH)
        self._evidence: dict[AcquisitionHypothesis, Evidence] = {}
        self._parts: dict[tuple[int | None, ...], SplitMeasurements] = {}

    def get_covariance(self, hypothesis: AcquisitionHypothesis) -> MeasurementCovariance:
        """Return the model of `hypothesis`, whose size does not depend on the alignment."""
        candidate, count = hypothesis.candidate, hypothesis.candidate.spec.pattern_count
        if candidate.can_omit:
            count = min(count, self.scored_count // (1 + hypothesis.pairs))
        return candidate.get_covariance(count, self._may_bin)

    def is_abridged(self, hypothesis: AcquisitionHypothesis) -> bool:
        """Whether the score of `hypothesis` ignores values or pixels."""
        return self.get_covariance(hypothesis).is_binned or self.scored_count < self.raw.shape[1]

    def arrange(self, hypothesis: AcquisitionHypothesis) -> tuple[Tensor, Tensor]:
        """Return the flat measurements under `hypothesis`, and the sums of any pairs.

        Both are orthonormal combinations of raw values, and NaN where one is absent.
        """
        count = self.get_covariance(hypothesis).spec.pattern_count * (1 + hypothesis.pairs)
        aligned = hypothesis.align(self.raw)[:, :count]
        padding = (0, 0), (0, count - aligned.shape[1])
        values = torch.from_numpy(np.pad(aligned, padding, constant_values=np.nan)).flatten()
        if not hypothesis.pairs:
            return values, values[:0]
        positive, negative = (values / math.sqrt(2)).view(-1, 2).T
        return positive - negative, positive + negative

    def _score_surplus_values(self, hypothesis: AcquisitionHypothesis) -> float:
        """Return the log-likelihood that the dropped values are dark, or repeat a neighbor."""
        if hypothesis.shift <= 0:
            return 0.0
        start, stop = hypothesis.index, hypothesis.index + hypothesis.shift
        stream = self.raw[0]
        before, after = stream[max(0, start - hypothesis.shift) :], stream[start + 1 :]
        expected = [0, *before[:start][:1], *after[:1], *stream[stop:][:1], np.nanmedian(stream)]
        errors = np.abs(stream[start] - np.array(expected))
        spread = np.nanmedian(np.abs(np.diff(stream))) + 1e-6 * np.nanmax(np.abs(stream)) + 1e-100
        squared_error = torch.tensor(np.fmin.reduce(errors) / spread).nan_to_num() ** 2
        return float(compute_student_log_density(squared_error))

    def evaluate(self, hypothesis: AcquisitionHypothesis) -> Evidence:
        """Return the evidence for `hypothesis`, as if it explained `scored_count` raw values."""
        if hypothesis not in self._evidence:
            y, sums = self.arrange(hypothesis)
            covariance = self.get_covariance(hypothesis)
            key = (
                hypothesis.pairs,
                hypothesis.index,
                hypothesis.shift,
                len(y),
                covariance.mean_index,
            )
            if key not in self._parts:  # They are the same under every order.
                self._parts[key] = split_measurements(y, covariance)
            evidence = evaluate_measurements(y, covariance, self._parts[key])
            score = evidence.score + (compute_noise_log_likelihood(sums) if hypothesis.pairs else 0)
            score *= len(self.raw) * self.scored_count / (len(y) + len(sums))
            score += self._score_surplus_values(hypothesis)
            self._evidence[hypothesis] = evidence._replace(score=score)
        return self._evidence[hypothesis]

    def score(self, hypothesis: AcquisitionHypothesis) -> float:
        """Return the log-likelihood in nats, less the penalty of the candidate."""
        return self.evaluate(hypothesis).score - hypothesis.candidate.penalty

    def have_equal_spectra(
        self, first: AcquisitionHypothesis, second: AcquisitionHypothesis
    ) -> bool:
        """Whether both hypotheses expect about the same variances, in any order."""
        covariances = self.get_covariance(first), self.get_covariance(second)
        levels = [(c.variances + 0.1 * c.typical_variance).log().mean() for c in covariances]
        return first.pairs == second.pairs and bool(
            abs(levels[0] - levels[1]) < _MAX_LOG_VARIANCE_GAP
        )

    def compute_sparse_gain(
        self, hypothesis: AcquisitionHypothesis, baseline: AcquisitionHypothesis
    ) -> float:
        """Return the gain in nats under the sparse model, which is slower and more sensitive.

        It omits the determinant, so both hypotheses must have patterns of equal spectra.
        """
        vectors = [self.arrange(item)[0] for item in (hypothesis, baseline)]
        is_missing, fits = (vectors[0] + vectors[1]).isnan(), []
        for item, y in zip((hypothesis, baseline), vectors, strict=True):
            precision = build_robust_precision(
                y.masked_fill(is_missing, math.nan), self.get_covariance(item)
            )
            fits.append(SparseSolver(precision).fit(y.nan_to_num(), precision))
        return fits[0].compute_gain_over(fits[1])

    def rank(self, hypotheses: Iterable[AcquisitionHypothesis]) -> list[AcquisitionHypothesis]:
        """Return `hypotheses` from the best to the worst."""
        return sorted(hypotheses, key=self.score, reverse=True)

    def _propose_delays(self, hypothesis: AcquisitionHypothesis) -> set[int]:
        """Return likely numbers of leading values: a few, a dark run, or all that are surplus."""
        deviations = np.nan_to_num(np.abs(self.raw[0] - self.raw[0, 0]))
        dark_counts = {
            int((deviations > level * deviations.max()).argmax()) for level in (0.1, 0.4)
        }
        value_count = self.raw.shape[1]
        surplus = value_count - hypothesis.candidate.spec.pattern_count * (1 + hypothesis.pairs)
        delays = {1, 2, 3, surplus, *dark_counts}
        absent_counts = {-1, -2} if hypothesis.pairs else {-1}
        return {delay for delay in delays if 0 < delay < value_count / 2} | absent_counts

    def could_be_pairs(self, delay: int) -> bool:
        """Whether neighboring values have a light level, and their sums vary the least."""
        count = (self.raw.shape[1] - delay) // 2
        first, second = self.raw[:, delay : delay + 2 * count].reshape(-1, 2).T
        spreads = [np.nanmean(np.abs(np.diff(first + sign * second))) for sign in (1, -1)]
        has_light_level = abs(np.nanmean(self.raw)) > 0.5 * np.nanstd(self.raw)
        return bool(has_light_level and spreads[0] < 0.75 * spreads[1])

    def locate_slip(self, base: AcquisitionHypothesis, shift: int) -> AcquisitionHypothesis:
        """Return `base` with `shift` at the index where it fits best, searching coarse to fine."""
        value_count, trials = self.scored_count, []
        for position in _SLIP_POSITIONS:
            trials.append(replace(base, index=max(1, round(position * value_count)), shift=shift))
            if self.score(trials[-1]) < self.score(base) - _MAX_SLIP_DEFICIT:
                break  # The later values are aligned, so no earlier one slipped.
        best = self.rank(trials)[0]
        if self.score(best) < self.score(base) + _MIN_REFINED_GAIN:
            return best
        step = min(best.index, 0.15 * value_count)
        while step > 1:
            step = step * 0.6
            indices = {best.index + sign * round(step) for sign in (0, -1, 1)}
            best = self.rank(replace(best, index=i) for i in indices if 0 < i < value_count)[0]
        return best

    def rank_slips(self, base: AcquisitionHypothesis) -> list[AcquisitionHypothesis]:
        """Rank the ways in which one value or one pair of `base` is lost or repeated."""
        shifts = (-1, 1, -2, 2) if base.pairs else (-1, 1)
        return self.rank(self.locate_slip(base, shift) for shift in shifts)

    def rank_alternatives(
        self, candidates: Sequence[PatternCandidate], pairs: bool
    ) -> list[AcquisitionHypothesis]:
        """Rank every candidate, and delays, pairings and slips of the best candidates."""
        aligned = self.rank(AcquisitionHypothesis(candidate, pairs) for candidate in candidates)
        hypotheses = list(aligned)
        for base in aligned[:_DELAY_CANDIDATE_COUNT]:
            hypotheses += [replace(base, shift=delay) for delay in self._propose_delays(base)]
        if not pairs and candidates[0].can_omit:
            for delay in sorted(self._propose_delays(replace(aligned[0], pairs=True)) | {0}):
                if delay >= 0 and self.could_be_pairs(delay):
                    hypotheses += [AcquisitionHypothesis(c, True, 0, delay) for c in candidates]
        if len(self.raw) == 1:  # Among blocks, a slip changes the count, which is rejected.
            ranking = self.rank(hypotheses)
            min_score = self.score(ranking[0]) - _MAX_SLIP_DEFICIT
            leaders = dict.fromkeys(h.candidate for h in ranking if self.score(h) > min_score)
            for candidate in list(leaders)[:_SLIP_CANDIDATE_COUNT]:
                hypotheses += self.rank_slips(AcquisitionHypothesis(candidate, pairs))
        best = self.rank(hypotheses)[0]  # Its alignment may reveal another candidate.
        return self.rank(
            dict.fromkeys([*hypotheses, *(replace(best, candidate=c) for c in candidates)])
        )
