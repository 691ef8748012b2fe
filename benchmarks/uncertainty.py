"""The calibration of `result.std`. Usage: uncertainty.py DATASET CROP_SIZE CROP_COUNT [PRESET]

Each combination of operator, rate and noise gets CROP_COUNT central crops, cycling through the
dataset. A rank correlation is Spearman's, with the error's root mean square in a Gaussian window.
"""

import math
import sys
import time
from collections import defaultdict
from itertools import cycle, islice, product

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.stats import norm, spearmanr
from uncertainty_cases import add_noise

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image

OPERATORS = {"spectral": {}, "hadamard": {}, "fourier": {}, "gaussian": {"block": 32}}
RATES = (0.04, 0.1, 0.25)
SNRS = (math.inf, 20)
INTERVAL_HALF_WIDTH = norm.ppf(0.95)
WINDOW_SIGMA = 2


def score_result(result: dmpcs.Result, reference: np.ndarray) -> tuple[float, float, float]:
    """Return the coverage, the rank correlation and the PSNR's overestimate (NaN if null)."""
    error = result.image - reference
    coverage = np.mean(np.abs(error) <= INTERVAL_HALF_WIDTH * result.std)
    local_error = gaussian_filter(error**2, WINDOW_SIGMA)
    correlation = spearmanr(result.std.ravel(), local_error.ravel()).statistic
    return coverage, correlation, (result.estimated_psnr or math.nan) - result.psnr


def format_scores(scores: list[tuple[float, float, float]]) -> str:
    coverage, correlation, overestimate = np.transpose(scores)
    return (
        f"{len(scores):4} crops, coverage {coverage.mean():.1%}, rank {correlation.mean():.3f},"
        f" PSNR error {np.nanmedian(np.abs(overestimate)):.2f} dB,"
        f" worst overestimate {np.nanmax(overestimate):.1f} dB, {np.isnan(overestimate).sum()} null"
    )


def main() -> None:
    size, count, preset = int(sys.argv[2]), int(sys.argv[3]), [*sys.argv, "balanced"][4]
    paths, rng = cycle(find_dataset(sys.argv[1])), np.random.default_rng(0)
    scores, seconds = defaultdict(list), defaultdict(lambda: np.zeros(2))
    for operator, rate, snr in product(OPERATORS, RATES, SNRS):
        for index, path in enumerate(islice(paths, count)):
            pixels = read_image(path).convert_to_luma().pixels
            top, left = ((length - size) // 2 for length in pixels.shape)
            crop = pixels[top : top + size, left : left + size]
            measurement = dmpcs.sense(crop, rate, operator=operator, **OPERATORS[operator])
            measurement = add_noise(measurement, crop, snr, rng)
            result = dmpcs.reconstruct(measurement, preset=preset, uncertainty=True, reference=crop)
            for group in ("all", operator, (operator, rate), (operator, f"SNR {snr}")):
                scores[group].append(score_result(result, crop))
            for uncertainty in (False, True) * (index == 0 and rate == RATES[1]):
                start_time = time.process_time()
                dmpcs.reconstruct(measurement, preset=preset, uncertainty=uncertainty)
                seconds[operator][int(uncertainty)] += time.process_time() - start_time
    for group, group_scores in scores.items():
        print(f"{group!s:24}", format_scores(group_scores))
    for operator, (plain_seconds, total_seconds) in seconds.items():
        print(f"{operator}: {total_seconds / plain_seconds:.1f}x the time")


if __name__ == "__main__":
    main()
