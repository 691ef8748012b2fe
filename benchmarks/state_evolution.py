"""Theorem 1 on the gaussian operator at 25%, by prior.

Usage: state_evolution.py DATASET SIZE [MODEL]
Images are resized to SIZE pixels. MODEL is a diffusers model, which runs on the first three.
"""

import sys

import numpy as np
from PIL import Image

import dmpcs
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image


def main() -> None:
    dataset, size, *model = sys.argv[1:]
    paths = find_dataset(dataset)[: 3 if model else None]
    references = (Image.fromarray(read_image(path).convert_to_luma().pixels) for path in paths)
    images = [
        np.asarray(item.resize((int(size),) * 2, Image.Resampling.BOX)) for item in references
    ]
    runs = {name: {"method": name} for name in ("linear", "amp", "dmp")}
    runs |= {name: {"prior": name} for name in model}
    print("method or prior           PSNR  seconds  sigmas differ by at most")
    for name, options in runs.items():
        results = [
            dmpcs.reconstruct(dmpcs.sense(x, 0.25, operator="gaussian"), reference=x, **options)
            for x in images
        ]
        sigma_errors = [
            abs(s.sigma_predicted / s.sigma_measured - 1) for r in results for s in r.steps
        ]
        psnr, seconds = np.mean([(r.psnr, r.seconds) for r in results], 0)
        print(
            f"{name:23} {psnr:6.2f} {seconds:8.2f}",
            f"{max(sigma_errors):6.1%}" if sigma_errors else "",
        )


if __name__ == "__main__":
    main()
