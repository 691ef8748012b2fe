"""SSIM on the real block camera of Kulkarni et al. (CVPR 2016), after fitting gain and offset.

Usage: real_block_camera.py DIRECTORY MATRIX SET11. The files are `RealData/UAData_Gaussian` and
`phi/phi_0_10_1089.mat` of KuldeepKulkarni/ReconNet on GitHub. The scenes are Set11 images.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from skimage.transform import resize

import dmpcs
from dmpcs.io.arrays import read_array
from dmpcs.io.datasets import find_dataset
from dmpcs.io.images import read_image
from dmpcs.numerics.metrics import compute_ssim, fit_gain_and_offset

INNER = np.s_[20:240, 20:240]


def read_scene_blocks(directory: Path, scene: str) -> np.ndarray:
    """Return the scene's 64 blocks, which the file stores among others and out of order."""
    x, y = (
        read_array(directory / f"{a}_blk_ind.mat", "block indices").ravel().astype(int)
        for a in "xy"
    )
    values = read_array(directory / f"{scene}_cs_meas_0_10.mat", "measurements")
    inside = (x >= 23) & (x <= 30) & (y >= 8) & (y <= 15)
    return values[inside][np.argsort((8 * (30 - x) + 15 - y)[inside])]


def align_reference(reference: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return the part of `reference` that best matches the inner part of `image`."""
    reference = resize(reference, image.shape, order=3)
    parts = (reference[a : a + 220, b : b + 220] for a, b in product(range(8, 33), repeat=2))
    return max(parts, key=lambda part: np.corrcoef(part.ravel(), image[INNER].ravel())[0, 1])


def main() -> None:
    directory, matrix, dataset = sys.argv[1:]
    patterns = read_array(matrix, "patterns").reshape(-1, 33, 33)[:, ::-1]  # Shown upside down.
    references = {path.stem: path for path in find_dataset(dataset)}
    print("scene      linear     tv    dun")
    for scene in ("Parrots", "cameraman", "house"):
        values = read_scene_blocks(Path(directory), scene)
        measurement = dmpcs.import_readings(values, (264, 264), matrix=patterns, block=33)
        images = [dmpcs.reconstruct(measurement, m).image for m in ("linear", "tv", "dun")]
        truth = align_reference(read_image(references[scene]).convert_to_luma().pixels, images[0])
        print(
            f"{scene:10}",
            *(f"{compute_ssim(fit_gain_and_offset(x[INNER], truth), truth):6.3f}" for x in images),
        )


if __name__ == "__main__":
    main()
