"""Fit the regression that estimates an unknown noise level, and write its bundled weights.

Usage: fit_noise_regression.py TRAINING_DIRECTORY. It takes about three minutes on one core.
"""

import math
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save
from scenes import SCENES, Shape
from scipy.ndimage import gaussian_filter
from torch import Tensor

import dmpcs
from dmpcs.models.registry import NOISE_REGRESSION_WEIGHTS
from dmpcs.solvers.general_unfolded import COVARIANCE_EXPONENT
from dmpcs.solvers.lmmse import compute_lmmse_estimate
from dmpcs.solvers.noise_regression import NoiseRegression, compute_noise_features
from dmpcs.solvers.normalization import build_problem
from dmpcs.training.synthetic_images import generate_image

OPERATOR_COUNT, SCENE_COUNT, NOISE_LEVEL_COUNT, UPDATE_COUNT = 343, 12, 3, 9000
SHAPES = [(16, 16), (1, 256), (4, 256), (128, 128), (128, 128), *3 * [(32, 32)], *6 * [(64, 64)]]
KINDS = [*5 * ["hadamard"], "dct", "fourier", "fourier", "mask", "scrambled", *3 * ["random"]]
# The network's squared error over that of LMMSE, without noise.
PHOTOGRAPH_ERROR_RATIO, SYNTHETIC_ERROR_RATIO = 0.6, 0.15


def sample_sensing_options(shape: Shape, rng: np.random.Generator) -> dict:
    kind, pixel_count = rng.choice(KINDS), math.prod(shape)
    rate = 1 if rng.random() < 0.2 else max(0.03 * 30 ** rng.random() ** 0.8, 32 / pixel_count)
    if kind == "scrambled":
        order = np.r_[0, 1 + rng.permutation(pixel_count - 1)]
        return {"operator": "hadamard", "order": order, "rate": rate}
    if kind == "random":
        block = None if pixel_count <= 1024 else int(rng.choice([16, 32]))
        size = block**2 if block else pixel_count
        matrix = rng.normal(size=(min(math.ceil(rate * size), 400), size))
        return {"matrix": matrix > 0 if rng.random() < 0.4 else matrix, "block": block}
    options = {"operator": str(kind), "rate": rate, "seed": int(rng.integers(1000))}
    if kind == "hadamard":
        options["order"] = str(rng.choice(["zigzag", "zigzag", "cake", "cake", "sequency"]))
    return options


def sample_crop(image: Image.Image, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Return a random crop of `image`, downsampled by a random integer factor."""
    factor = round((min(image.size) // max(shape)) ** rng.random())
    left, top = rng.integers(np.subtract(image.size, factor * np.flip(shape)) + 1).tolist()
    crop = image.crop((left, top, left + factor * shape[1], top + factor * shape[0]))
    resampling = rng.choice([Image.Resampling.BOX, Image.Resampling.LANCZOS])
    return np.asarray(crop.resize(shape[::-1], int(resampling))) / 255


def simulate_examples(photographs: list[Image.Image], rng: np.random.Generator) -> list[Tensor]:
    """Return the features under one operator, then the parameters of `compute_psnr_loss`."""
    shape = SHAPES[rng.integers(len(SHAPES))]
    drawing = Image.fromarray(generate_image(rng))
    scenes = [sample_crop(drawing, shape, rng), *(draw(shape, rng) for draw in SCENES.values())]
    ratios = [SYNTHETIC_ERROR_RATIO] * len(scenes)
    for index in rng.integers(len(photographs), size=SCENE_COUNT - len(scenes)):
        scenes.append(sample_crop(photographs[index], shape, rng))
        ratios.append(PHOTOGRAPH_ERROR_RATIO)
    scenes = [gaussian_filter(x, rng.uniform(0.3, 1.2) * (rng.random() < 0.25)) for x in scenes]
    images = torch.tensor(np.stack(scenes)).float()[:, None]
    spec = dmpcs.sense(scenes[0], **sample_sensing_options(shape, rng)).operator
    gram = spec.build_channel_operator().factorize(COVARIANCE_EXPONENT, torch.device("cpu"))

    y = gram.operator(images).double()
    noiseless = build_problem(gram, y, y.new_zeros(len(y), 1))
    error = noiseless.denormalize(compute_lmmse_estimate(noiseless)) - images
    variance = images.var((2, 3)) + 1e-6
    error = error.square().mean((2, 3)) * torch.tensor(ratios)[:, None] + 1e-5 * variance
    # The variance per pixel that unit measurement noise causes, through orthogonal rows.
    noise_gain = y.shape[1] / images[0].numel() / gram.row_energies.median()
    y, variance, error = (x.repeat(NOISE_LEVEL_COUNT, 1) for x in (y, variance, error))
    snr = torch.empty_like(variance).uniform_(0, 45) + 100 * (torch.rand_like(variance) < 0.15)
    noise_std = (variance / noise_gain).sqrt() * 10 ** (-snr / 20)
    noisy = build_problem(gram, y + noise_std * torch.randn_like(y), y.new_zeros(len(y), 1))
    subbands, bound = compute_noise_features(noisy, int(rng.integers(1000)))
    bound = bound.clamp(min=1e-9)
    return [subbands, (noise_std / bound).float(), (error / noise_gain / bound**2).float()]


def compute_psnr_loss(estimate: Tensor, noise_std: Tensor, noiseless_error: Tensor) -> Tensor:
    """Model the mean dB that `estimate` costs, as measured with the general network."""
    excess = 0.5 * (estimate - noise_std) ** 2 / (noiseless_error + 0.4 * noise_std**2)
    return 10 * torch.log10(1 + excess).mean()


def fit_regression(examples: list[list[Tensor]], rng: np.random.Generator) -> NoiseRegression:
    by_subband_count = defaultdict(list)
    for example in examples:
        by_subband_count[example[0].shape[1]].append(example)
    groups = [[*map(torch.cat, zip(*group, strict=True))] for group in by_subband_count.values()]
    sizes = np.array([len(group[0]) for group in groups])
    regression = NoiseRegression()
    optimizer = torch.optim.AdamW(regression.parameters(), weight_decay=0.03)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=UPDATE_COUNT)
    for index in rng.choice(len(groups), UPDATE_COUNT, p=sizes / sizes.sum()):
        batch = torch.randint(sizes[index], (192,))
        subbands, *parameters = (values[batch] for values in groups[index])
        optimizer.zero_grad()
        compute_psnr_loss(regression(subbands), *parameters).backward()
        torch.nn.utils.clip_grad_norm_(regression.parameters(), 1)
        optimizer.step()
        schedule.step()
    return regression


def load_photographs(directory: Path, rng: np.random.Generator) -> list[Image.Image]:
    paths = sorted(p for p in directory.rglob("*") if p.suffix in (".png", ".jpg", ".webp"))
    images = (Image.open(paths[index]) for index in rng.permutation(len(paths))[:400])
    return [image.convert("L") for image in images if min(image.size) >= 256]


def main() -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    photographs = load_photographs(Path(sys.argv[1]), rng)
    examples = [simulate_examples(photographs, rng) for _ in range(OPERATOR_COUNT)]
    NOISE_REGRESSION_WEIGHTS.write_bytes(save(fit_regression(examples, rng).state_dict()))


if __name__ == "__main__":
    main()
