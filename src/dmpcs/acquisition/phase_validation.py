"""Rejecting a stream whose values are not grouped by frequency as the options state."""

import numpy as np

from dmpcs.acquisition.config import AcquisitionConfig
from dmpcs.acquisition.messages import OVERRIDE
from dmpcs.acquisition.phase_shifting import (
    Phases,
    build_demodulation_matrix,
    find_misalignment,
    group_by_frequency,
    parse_phases,
)
from dmpcs.errors import DmpcsError

_MIN_DC_RATIO, _MIN_SIGNAL_RATIO = 1.5, 3.0


def _count_leading_groups(
    stream: np.ndarray, phases: Phases | None, frequencies: np.ndarray
) -> int:
    """Return how many groups late zero frequency is. It is the largest of a non-negative image."""
    demodulation = build_demodulation_matrix(phases)[:2] if phases else np.eye(2)
    groups = group_by_frequency(stream, demodulation.shape[1])
    magnitudes = np.linalg.norm(groups @ demodulation.T, axis=1)
    if frequencies[0].any() or len(magnitudes) < 2 or np.isnan(magnitudes[0]):
        return 0
    index = int(np.nanargmax(magnitudes))
    # A lone outlier is large too, but is not preceded by less and followed by more signal.
    before, after = magnitudes[:index], magnitudes[index + 1 : index + 9]
    is_late = index and len(after) and _MIN_SIGNAL_RATIO * np.nanmedian(before) < np.nanmean(after)
    return index if is_late and magnitudes[index] > _MIN_DC_RATIO * magnitudes[0] else 0


def reject_phase_shifted_values(stream: np.ndarray) -> None:
    """Raise `DmpcsError` if the 1-D `stream`, imported without `--phases`, has phases."""
    if found := find_misalignment(stream, None):
        raise DmpcsError(
            f"the values are those of phase-shifted patterns: use --phases {found.phases}."
            f" {OVERRIDE}"
        )


def validate_alignment(
    stream: np.ndarray, frequencies: np.ndarray, config: AcquisitionConfig
) -> None:
    """Raise `DmpcsError` unless the 1-D `stream` has whole groups for the first `frequencies`.

    A group is a value for each of `config.phases`, or else a real and an imaginary part.
    """
    phases, options, delay = config.phases, [], 0
    if config.check and phases and (found := find_misalignment(stream, phases)):
        if found.start_index and not found.phases:
            raise DmpcsError(
                f"the acquisition lost {len(phases) - found.delay} or added {found.delay} values"
                f" near index {found.start_index + config.skip} (from 0): insert NaN there for"
                f" each lost value, or delete the added ones. {OVERRIDE}"
            )
        if found.phases:
            phases, options = parse_phases(found.phases), [f"--phases {found.phases}"]
        delay = found.delay
    if config.check:
        delay += len(phases or (0,)) * _count_leading_groups(stream[delay:], phases, frequencies)
    if options := options + [f"--skip {config.skip + delay}"] * bool(delay):
        raise DmpcsError(
            "the values are not grouped by frequency as stated:"
            f" use {' '.join(options)}. {OVERRIDE}"
        )
    count, remainder = divmod(len(stream), len(phases) if phases else 2)
    if remainder:
        raise DmpcsError(
            f"there are {len(stream):,} values, expected a multiple of {len(phases or ())} phases:"
            " check --phases and --skip, and remove an incomplete last frequency"
        )
    if count > len(frequencies):
        raise DmpcsError(
            f"there are values for {count:,} frequencies, expected at most {len(frequencies):,}:"
            " check --shape, --phases, --samples and --repeats"
        )
