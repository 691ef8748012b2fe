"""The error messages that say how measurements fail to match their patterns."""

import math
from collections.abc import Sequence

from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.acquisition.hypotheses import AcquisitionHypothesis, PatternCandidate

OVERRIDE = "If they are right as they are, use --no-check"
NO_STRUCTURE = (
    "the measurements do not fit the patterns: they describe an image no better than the same"
    " values shuffled, under every delay, pairing and order that was tried. Check --shape, and"
    f" that both are from the same run. {OVERRIDE}"
)


def _list_options(candidates: Sequence[PatternCandidate]) -> str:
    names = (c.options.removeprefix("--order ") or "the default order" for c in candidates)
    return ", ".join(names)


def describe_assumed_order(ties: Sequence[PatternCandidate]) -> str:
    """Return the notice that the default order was kept, although `ties` fit as well."""
    return (
        f"assumed the default order, but others fit as well and give another image"
        f" ({_list_options(ties)}): state --order if it is one of them"
    )


def describe_ambiguous_order(candidates: Sequence[PatternCandidate]) -> str:
    """Return the error for measurements that fit all `candidates` equally well."""
    return (
        f"the measurements fit several orders that give different images"
        f" ({_list_options(candidates)}): use --order to state the one that was displayed"
    )


def _describe_alignment(hypothesis: AcquisitionHypothesis, skip: int) -> tuple[str, str]:
    """Return the observed misalignment and its remedy. `skip` is the value of `--skip`."""
    shift, index = hypothesis.shift, hypothesis.index + skip
    values = "1 value" if abs(shift) == 1 else f"{abs(shift)} values"
    if hypothesis.index == 0 and skip + shift >= 0:
        return f"they are {values} {'late' if shift > 0 else 'early'}", f"use --skip {skip + shift}"
    where = f"near index {index} (from 0)" if hypothesis.index else "at the start"
    if shift < 0:
        return f"the acquisition lost {values} {where}", "insert NaN there for each"
    return f"the acquisition repeated or added {values} {where}", f"delete {values} there"


def describe_hypothesis(
    hypothesis: AcquisitionHypothesis, config: AcquisitionConfig, is_count_valid: bool
) -> str:
    """Return the error for measurements that fit `hypothesis`, and not the options of `config`."""
    findings = []
    if hypothesis.pairs != config.pairs:
        findings.append(("they are positive and negative pairs", "use --pairs"))
    if not hypothesis.candidate.is_allowed:
        options = hypothesis.candidate.options
        subject = "pattern order" if "--order" in options else "pixel layout"
        findings.append((f"they have another {subject}", f"use {options}"))
    if hypothesis.shift:
        findings.append(_describe_alignment(hypothesis, config.skip))
    observations, remedies = (" and ".join(parts) for parts in zip(*findings, strict=True))
    message = f"the measurements do not fit the patterns, because {observations}:"
    message += f" {remedies.replace(' and use ', ' ')}"
    return f"{message}. {OVERRIDE}" if is_count_valid else message


def describe_count_error(
    hypothesis: AcquisitionHypothesis, value_count: int, first_values_fit: bool = False
) -> str:
    """Return the error for a block's `value_count` values that `hypothesis` cannot assign."""
    spec, values_per_pattern = hypothesis.candidate.spec, 1 + hypothesis.pairs
    max_count = spec.pattern_count * values_per_pattern
    patterns = f"{spec.pattern_count:,} {'pairs of ' * hypothesis.pairs}patterns"
    if not hypothesis.candidate.can_omit:
        return f"there are {value_count:,} measurements, expected {max_count:,} for {patterns}"
    expected = f"at most {max_count:,} for {patterns}"
    if value_count < max_count:
        expected = "an even number for --pairs"
    message = f"there are {value_count:,} measurements, expected {expected}"
    kept_count = min(value_count, max_count) // values_per_pattern
    rate = kept_count / math.prod(spec.pattern_shape)
    if first_values_fit and rate <= 1:
        return (
            f"{message}. The first {kept_count:,} patterns fit: use --rate {rate:.7g} to keep them"
        )
    return message
