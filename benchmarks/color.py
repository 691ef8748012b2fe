"""Joint color sensing against independent R, G and B, at 10%. Usage: color.py DATASET"""

import sys

import numpy as np

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import compute_psnr


def reconstruct_image(pixels: np.ndarray, seed: int = 0) -> np.ndarray:
    return dmpcs.reconstruct(dmpcs.sense(pixels, seed=seed)).image


def main() -> None:
    images = [read_image(path).pixels for path in find_dataset(sys.argv[1])]
    images = [pixels for pixels in images if pixels.ndim == 3]
    joint = [compute_psnr(reconstruct_image(p), p) for p in images]
    independent = [
        compute_psnr(np.dstack([reconstruct_image(p[..., c], c) for c in range(3)]), p)
        for p in images
    ]
    print(f"joint {np.mean(joint):.2f} dB, independent {np.mean(independent):.2f} dB")


if __name__ == "__main__":
    main()
