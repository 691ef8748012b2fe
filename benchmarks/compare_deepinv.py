"""dmpcs beside deepinv's methods that need no downloaded weights, on the same images at 10%.

Usage: compare_deepinv.py DATASET COUNT PYTHON.
PYTHON is the interpreter of an environment with `pip install deepinv ptwt`.
The first COUNT images are cropped to 256x256, because deepinv's fast camera needs powers of two.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import compute_psnr

DMPCS_CASES = {
    "spectral, fast": ({}, "fast"),
    "spectral, balanced": ({}, "balanced"),
    "zig-zag Hadamard, balanced": ({"operator": "hadamard"}, "balanced"),
}


def crop_center(pixels: np.ndarray) -> np.ndarray:
    top, left = ((size - 256) // 2 for size in pixels.shape)
    return pixels[top : top + 256, left : left + 256]


def print_row(
    name: str, estimates: list[np.ndarray], images: np.ndarray, seconds: list[float]
) -> None:
    psnr = np.mean([*map(compute_psnr, estimates, images)])
    print(f"{name:36} {psnr:6.2f} dB {np.median(seconds):7.2f} s")


def main() -> None:
    dataset, count, python = sys.argv[1:]
    paths = find_dataset(dataset)[: int(count)]
    images = np.stack([crop_center(read_image(p).convert_to_luma().pixels) for p in paths])
    for name, (options, preset) in DMPCS_CASES.items():
        results = [dmpcs.reconstruct(dmpcs.sense(x, **options), preset=preset) for x in images]
        print_row(f"dmpcs {name}", [r.image for r in results], images, [r.seconds for r in results])
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "images.npy"), images)
        script = Path(__file__).with_name("run_deepinv.py")
        stdout = subprocess.run(
            [python, script, directory], check=True, stdout=subprocess.PIPE
        ).stdout
        for name, seconds in json.loads(stdout.splitlines()[-1]).items():
            print_row(
                f"deepinv {name}", list(np.load(Path(directory, f"{name}.npy"))), images, seconds
            )


if __name__ == "__main__":
    main()
