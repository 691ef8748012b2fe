"""The images of a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path

from dmpcs.benchmark.protocol import ScoringProtocol
from dmpcs.errors import escape_control_characters
from dmpcs.image import BitDepth


@dataclass(frozen=True)
class DatasetImage:
    """The location of a reference image, and its shape as the protocol loads it."""

    root: Path
    relative_path: Path
    shape: tuple[int, ...]
    bits: BitDepth

    @property
    def path(self) -> Path:
        return self.root / self.relative_path

    @property
    def name(self) -> str:
        """The image's name in reports."""
        return escape_control_characters(self.relative_path.as_posix())

    @property
    def stem(self) -> str:
        """The relative path without its suffix."""
        return self.relative_path.with_suffix("").as_posix()


def index_images(paths: Sequence[Path], protocol: ScoringProtocol) -> list[DatasetImage]:
    """Describe the images at `paths`, sorted by shape so that a GPU can batch them.

    Every file is decoded, so a corrupt one stops the benchmark before any reconstruction.
    """
    root = Path(commonpath([path.parent for path in paths]))
    references = map(protocol.read_reference, paths)
    images = [
        DatasetImage(root, path.relative_to(root), reference.pixels.shape, reference.bits)
        for path, reference in zip(paths, references, strict=True)
    ]
    return sorted(images, key=lambda image: image.shape)
