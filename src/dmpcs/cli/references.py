"""The reference image of each input of `dmpcs reconstruct --reference`."""

from collections import defaultdict
from pathlib import Path

from dmpcs.errors import DmpcsError
from dmpcs.io.images import find_source_images


def _count_shared_parents(first: Path, second: Path) -> int:
    """Return how many trailing directory names the two paths have in common."""
    pairs = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    return [*(left == right for left, right in pairs), False].index(False)


class ReferenceIndex:
    """One reference image, or a directory of them that are matched to inputs by file stem."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in find_source_images(path) if path.is_dir() else ():
            self._images_by_stem[image.stem].append(image)

    def find_reference(self, source: Path) -> Path:
        """Return the reference of `source`. Subdirectory names decide between equal stems."""
        if not self._path.is_dir():
            return self._path
        images = self._images_by_stem[source.stem]
        if not images:
            raise DmpcsError(f"--reference {self._path} has no image with stem {source.stem!r}")
        scores = {path: (_count_shared_parents(path, source), -len(path.parts)) for path in images}
        best = max(images, key=scores.__getitem__)
        # If no directory name matches, only a top-level image takes precedence over the others.
        if scores[best][0] or best.parent == self._path:
            images = [path for path in images if scores[path] == scores[best]]
        if len(images) > 1:
            raise DmpcsError(f"--reference is ambiguous: it has {' and '.join(map(str, images))}")
        return images[0]
