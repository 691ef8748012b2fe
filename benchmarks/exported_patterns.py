"""Compare exported patterns at equal exposure: 64x64 pixels, and two frames per measurement.

Usage: python benchmarks/exported_patterns.py IMAGE_DIR [RATE] [IMAGE_COUNT]

A frame measures the sum of its levels times the image, where white is 1.
The data have no faults, so validation is skipped.
"""

import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import dmpcs
from dmpcs.cli import main as run_command
from dmpcs.io.images import find_images
from dmpcs.numerics.metrics import compute_psnr

SHAPE = 64, 64
PATTERNS = ["spectral", "spectral --gray", "hadamard", "fourier"]
DETECTORS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "std 0.01": lambda values, rng: rng.normal(values, 0.01),
    "std 1": lambda values, rng: rng.normal(values, 1),
    "Poisson, 100 photons per white pixel": lambda values, rng: rng.poisson(100 * values) / 100,
}


def score_patterns(options: str, rate: str, images: list[np.ndarray]) -> str:
    """Return a table row: the fraction of light transmitted, and the PSNR for each detector."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "patterns")
        arguments = f"patterns --shape 64x64 --rate {rate} --operator {options} -q -o".split()
        with suppress(SystemExit):
            run_command([*arguments, str(output)])
        frames = np.stack([np.array(Image.open(p)) for p in sorted(output.glob("*.png"))]) / 255
        cells = [f"`{options}`", f"{frames.mean():.0%}"]
        for detect in DETECTORS.values():
            rng, psnrs = np.random.default_rng(0), []
            for image in images:
                values = detect(np.tensordot(frames, image), rng)
                measurement = dmpcs.import_readings(
                    values, patterns=output / "description.npz", check=False
                )
                psnrs.append(compute_psnr(image, dmpcs.reconstruct(measurement).image))
            cells.append(f"{np.mean(psnrs):.2f}")
    return f"| {' | '.join(cells)} |"


def main(directory: str, rate: str = "0.25", image_count: str = "5") -> None:
    images = [
        np.asarray(ImageOps.fit(Image.open(path).convert("L"), SHAPE)) / 255
        for path in find_images(Path(directory))[: int(image_count)]
    ]
    print("| `--operator` | Light |", " | ".join(DETECTORS), "|")
    for options in PATTERNS:
        print(score_patterns(options, rate, images), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
