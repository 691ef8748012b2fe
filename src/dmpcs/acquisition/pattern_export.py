"""Exporting an operator's patterns for a micromirror device, in chunks."""

import math
import zipfile
from collections.abc import Iterator
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import torch

from dmpcs.acquisition.phase_shifting import Phases, compute_sinusoids, parse_phases
from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.io.npz import FormatHeader, read_description
from dmpcs.operators.factory import StoredOperatorSpec, build_operator
from dmpcs.operators.fourier import FourierSpec
from dmpcs.operators.specs import OperatorSpec

_FORMAT, _VERSION = "dmpcs-patterns", 2
_READABLE_VERSIONS = (1, 2)  # Version 2 only adds fields and operators.
_CHUNK_PIXEL_COUNT = 1 << 22


class PatternMetadata(FormatHeader, forbid_unknown_fields=True):
    """What `import` needs to know about exported patterns."""

    operator: StoredOperatorSpec
    scale: float
    """The operator's row is the exported pattern times this, with a PNG's white as 1."""
    pairs: bool
    """Whether each pattern is a positive and a negative file."""
    phases: Phases | None = None
    """If set, the patterns are each frequency's sinusoids at these phases, not the rows."""

    def __post_init__(self) -> None:
        if self.phases is not None:
            parse_phases(self.phases)
            if self.operator.kind != "fourier":
                raise DmpcsError(f"phases is set for {self.operator.kind}, expected fourier")

    @property
    def frequencies(self) -> np.ndarray:
        """The (count, 2) frequencies in display order, if `phases` is set."""
        return cast(FourierSpec, self.operator).compute_frequencies()

    @property
    def pattern_count(self) -> int:
        """The number of exported patterns, in which a pair counts once."""
        if self.phases:
            return len(self.frequencies) * len(self.phases)
        return self.operator.pattern_count


def get_pattern_scale(spec: OperatorSpec) -> float:
    """Return the operator's rows over the patterns as labs know them: +-1 for Hadamard."""
    return math.prod(spec.pattern_shape) ** -0.5 if spec.has_binary_patterns else 1.0


def iterate_patterns(spec: OperatorSpec) -> Iterator[np.ndarray]:
    """Yield the patterns of `spec` in order, as float32 (pattern, height, width) chunks."""
    operator, chunk_size = build_operator(spec), _CHUNK_PIXEL_COUNT // math.prod(spec.pattern_shape)
    for indices in torch.arange(spec.pattern_count).split(max(1, chunk_size)):
        yield operator.compute_patterns(indices).numpy()


def build_pattern_metadata(
    spec: OperatorSpec, as_images: bool, phases: Phases | None = None
) -> PatternMetadata:
    """Describe the patterns of `spec` as image files if `as_images`, or else as one array.

    Images share one scale, so that the detector's noise is the same on every measurement.
    """
    scale, pairs = get_pattern_scale(spec), as_images and not phases
    if pairs and not spec.has_binary_patterns:
        ranges = np.array([(chunk.min(), chunk.max()) for chunk in iterate_patterns(spec)])
        scale, pairs = float(np.abs(ranges).max()), bool(ranges.min() < 0)
    return PatternMetadata(_FORMAT, _VERSION, cast(StoredOperatorSpec, spec), scale, pairs, phases)


def _iterate_exported_patterns(metadata: PatternMetadata) -> Iterator[np.ndarray]:
    if not (phases := metadata.phases):
        return iterate_patterns(metadata.operator)
    shape = metadata.operator.pattern_shape
    return (compute_sinusoids(frequency, phases, shape) for frequency in metadata.frequencies)


def encode_pattern_array(metadata: PatternMetadata) -> Iterator[bytes]:
    """Yield the parts of an .npy file of (pattern, height, width): int8 +-1, or float32."""
    is_binary = metadata.operator.has_binary_patterns
    dtype, header = np.dtype("i1" if is_binary else "<f4"), BytesIO()
    shape = metadata.pattern_count, *metadata.operator.pattern_shape
    np.lib.format.write_array_header_1_0(
        header, {"descr": dtype.str, "fortran_order": False, "shape": shape}
    )
    yield header.getvalue()
    for chunk in _iterate_exported_patterns(metadata):
        yield (np.sign(chunk) if is_binary else chunk).astype(dtype).tobytes()


def has_gray_levels(metadata: PatternMetadata) -> bool:
    """Return whether any exported image has a level between black and white."""
    if metadata.operator.has_binary_patterns:
        return False
    chunks = _iterate_exported_patterns(metadata)
    return not all(np.isin(np.abs(chunk), (0, metadata.scale)).all() for chunk in chunks)


def iterate_frames(metadata: PatternMetadata) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each file's stem and its (height, width) levels in 0..1. Stems sort in that order."""
    signs = {"a-positive": 1, "b-negative": -1} if metadata.pairs else {"": 1}
    digit_count = len(str(metadata.pattern_count))
    for number, pattern in enumerate(chain.from_iterable(_iterate_exported_patterns(metadata)), 1):
        for suffix, sign in signs.items():
            yield f"{number:0{digit_count}}{suffix}", (sign * pattern / metadata.scale).clip(0, 1)


def read_pattern_metadata(path: Path) -> PatternMetadata:
    """Read the description file at `path`, which `dmpcs patterns` wrote."""
    with wrap_read_errors(path, "a description of patterns"), zipfile.ZipFile(path) as archive:
        return read_description(archive, PatternMetadata, _FORMAT, _READABLE_VERSIONS)
