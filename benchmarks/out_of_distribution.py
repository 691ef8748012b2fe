"""PSNR on images unlike photographs. Usage: out_of_distribution.py RATE"""

import sys
from statistics import median

import numpy as np
from PIL import Image
from skimage import data, util

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

SETTINGS = [{"method": "linear"}, {}, {"steps": 30}, {"preset": "best"}]


def crop_center(image: np.ndarray, scale_factor: int = 1) -> np.ndarray:
    """Return at most 256x256 gray pixels."""
    gray = np.asarray(Image.fromarray(util.img_as_ubyte(image)).convert("L").reduce(scale_factor))
    top, left = (max(0, (size - 256) // 2) for size in gray.shape)
    return gray[top : top + 256, left : left + 256] / 255


def load_images() -> dict[str, np.ndarray]:
    return {
        "printed page": crop_center(data.page()),
        "cell": crop_center(data.cell(), 2),
        "stained tissue": crop_center(data.immunohistochemistry(), 2),
        "deep sky": crop_center(data.hubble_deep_field(), 2),
        "retina": crop_center(data.retina(), 4),
        "CT phantom": crop_center(data.shepp_logan_phantom()),
        "silhouette": crop_center(data.horse()),
        "bricks": crop_center(data.brick(), 2),
        "grass": crop_center(data.grass()),
        "white noise": np.random.default_rng(0).random((256, 256)),
    }


def main() -> None:
    print("subject         linear balanced 30 steps     best  estimated (balanced)")
    errors = []
    for name, pixels in load_images().items():
        measurement = dmpcs.sense(pixels, float(sys.argv[1]))
        results = [dmpcs.reconstruct(measurement, **settings) for settings in SETTINGS]
        scores, estimate = (
            [compute_psnr(item.image, pixels) for item in results],
            results[1].estimated_psnr,
        )
        print(f"{name:14}", *(f"{psnr:8.2f}" for psnr in (*scores, estimate or np.nan)))
        errors += [] if estimate is None else [abs(estimate - scores[1])]
    print(f"The estimate's median absolute error is {median(errors):.2f} dB")


if __name__ == "__main__":
    main()
