"""PSNR against SNR at a rate of 10%, and the cost of an unknown noise level.

Usage: noise.py DATASET [SIZE]. Images are cropped to SIZE, a power of two; the default is 256.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from snr import compute_noise_std

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import compute_psnr


def compute_scores(image: np.ndarray, snr: float, operator: str) -> list[float]:
    """Return PSNR and CPU seconds with a known level, with an unknown one, and for `linear`."""
    noise_std = compute_noise_std(snr, image, operator=operator)
    known, scores = dmpcs.sense(image, noise=noise_std, operator=operator), []
    for arguments in ((known,), (replace(known, noise=None),), (known, "linear")):
        start_time = time.process_time()
        result = dmpcs.reconstruct(*arguments)
        scores += [compute_psnr(result.image, image), time.process_time() - start_time]
    return scores


def main() -> None:
    size = int(sys.argv[2]) if len(sys.argv) > 2 else 256
    paths = find_dataset(sys.argv[1])
    images = [read_image(path).convert_to_luma().pixels[:size, :size] for path in paths]
    print("operator  SNR   known  unknown  linear  time ratio")
    for operator in ("hadamard", "spectral"):
        for snr in (15, 30, np.inf):
            scores = np.array([compute_scores(image, snr, operator) for image in images])
            psnrs = (f"{psnr:7.2f}" for psnr in scores[:, ::2].mean(0))
            time_ratio = np.median(scores[:, 3] / scores[:, 1])
            print(f"{operator:9} {snr:3}", *psnrs, f"{time_ratio:9.2f}", flush=True)


if __name__ == "__main__":
    main()
