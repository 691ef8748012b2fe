"""Random scenes, operators and noise levels for fit_uncertainty_regression.py."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from scenes import SCENES
from scipy.ndimage import gaussian_filter

import dmpcs
from dmpcs.operators.fourier import FOURIER_ORDERS
from dmpcs.operators.hadamard_orders import HADAMARD_ORDERS
from dmpcs.training.synthetic_images import generate_image

SHAPES = {(64, 64): 66, (32, 32): 20, (32, 128): 4, (128, 128): 2, (8, 256): 4, (1, 512): 4}
CHANNEL_TYPES = {"gray": 86, "rgb": 7, "bands": 4, "frames": 3}
SOURCES = {"photograph": 66, "drawing": 19, "scene": 9, "noise": 3, "checkerboard": 3}
OPERATORS = {
    "spectral": 24,
    "hadamard": 14,
    "hadamard order": 6,
    "fourier": 12,
    "fourier order": 4,
    "fourier lines": 3,
    "dct": 2,
    "gaussian blocks": 16,
    "gaussian": 3,
    "binary matrix": 4,
    "mask": 5,
    "mask with holes": 5,
}
PRESETS = {"fast": 35, "balanced": 63, "best": 2}
STACK_SIZE = 6
# The hardest cases: scenes with much of their energy where the operator measures nothing.
STRESS_SOURCES = {"noise": 45, "checkerboard": 25, "scene": 30}
STRESS_OPERATORS = {"fourier": 40, "hadamard": 25, "dct": 10, "spectral": 15, "gaussian blocks": 10}


def choose_key(weights: dict[Any, int], rng: np.random.Generator) -> Any:
    probabilities = np.array([*weights.values()]) / sum(weights.values())
    return [*weights][rng.choice(len(weights), p=probabilities)]


def crop_image(image: Image.Image, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Return a random RGB crop, sometimes downscaled, or enlarged like a blurred scene."""
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.TRANSPOSE)
    scale = min(rng.choice([0.5, 1, 1, 1, 1, 1, 1.5, 2, 3]), *np.divide(image.size, shape[::-1]))
    width, height = round(scale * shape[1]), max(1, round(scale * shape[0]))
    left, top = rng.integers([image.width - width + 1, image.height - height + 1]).tolist()
    crop = image.convert("RGB").crop((left, top, left + width, top + height))
    return np.asarray(crop.resize(shape[::-1], Image.Resampling.BICUBIC)) / 255


def sample_rgb_scene(
    source: str, shape: Sequence[int], photographs: Sequence[Image.Image], rng: np.random.Generator
) -> np.ndarray:
    if source == "photograph":
        return crop_image(photographs[rng.integers(len(photographs))], shape, rng)
    if source == "drawing":
        return crop_image(Image.fromarray(generate_image(rng, True)), shape, rng)
    if source == "scene":
        gray = [*SCENES.values()][rng.integers(len(SCENES))](shape, rng)
    elif source == "noise":
        gray = gaussian_filter(rng.random(shape), rng.choice([0, 0, 0.7, 1.5]))
    else:
        gray = (np.indices(shape) // rng.integers(1, 13)).sum(0) % 2
    return np.dstack(3 * [gray]).astype(float)


def sample_scene(
    photographs: Sequence[Image.Image], is_stress: bool, rng: np.random.Generator
) -> tuple[np.ndarray, str, str]:
    """Return an image, its channel type and its source."""
    channel_type, source = choose_key(CHANNEL_TYPES, rng), choose_key(SOURCES, rng)
    if is_stress:
        channel_type, source = "gray", choose_key(STRESS_SOURCES, rng)
    height, width = choose_key(SHAPES, rng) if channel_type == "gray" else (32, 32)
    margin = STACK_SIZE * (channel_type == "frames")
    rgb = sample_rgb_scene(source, (height, width + margin), photographs, rng)
    gray = rgb @ [0.299, 0.587, 0.114]
    if channel_type == "bands":
        distances = np.linspace(0, 2, STACK_SIZE) - np.arange(3)[:, None]
        image = rgb @ (1 - np.abs(distances)).clip(0) * rng.uniform(0.3, 1, STACK_SIZE)
    elif channel_type == "frames":
        offsets = (rng.choice([0, 0.5, 1]) * np.arange(STACK_SIZE)).astype(int)
        image = np.dstack([gray[:, offset : offset + width] for offset in offsets])
    else:
        image = rgb if channel_type == "rgb" else gray
    return image.clip(0, 1), channel_type, source


def sample_sensing_options(
    name: str, shape: Sequence[int], rng: np.random.Generator
) -> dict[str, Any]:
    """Return arguments of `dmpcs.sense` for the key `name` of `OPERATORS`."""
    rate = 0.02 * 30 ** rng.random() if rng.random() < 0.9 else rng.choice([0.008, 0.9, 1, 1])
    options = {"operator": name.split()[0], "rate": float(rate), "seed": int(rng.integers(1000))}
    block = int(min(rng.choice([16, 32, 32]), *shape))
    if name.endswith("order"):
        orders = HADAMARD_ORDERS if name == "hadamard order" else FOURIER_ORDERS
        return options | {"order": str(rng.choice(orders))}
    if name == "gaussian blocks" and block > 1:
        return options | {"block": block}
    if name == "binary matrix" and block > 1:
        matrix = rng.integers(2, size=(max(2, round(rate * block**2)), block**2)).astype(float)
        return {"matrix": matrix, "block": block}
    if name == "fourier lines":
        mask = np.tile(rng.random(shape[1]) < rate, (shape[0], 1))
        mask[:, [0, 1, -1]] = True
    elif name == "mask with holes":
        field = gaussian_filter(rng.standard_normal(shape), rng.uniform(2, 8))
        mask = field > np.quantile(field, rng.uniform(0.05, 0.6))
        mask &= rng.random(shape) < rng.choice([0.3, 1])
    else:
        return options | {"operator": "gaussian"} if name == "binary matrix" else options
    return options | {"mask": mask, "rate": None}


def add_noise(
    measurement: dmpcs.Measurement, image: np.ndarray, snr: float, rng: np.random.Generator
) -> dmpcs.Measurement:
    """Add noise at `snr` dB below the measurements of `image` without its mean, and state it."""
    centered = torch.from_numpy(np.atleast_3d(image - image.mean())).permute(2, 0, 1)[None]
    y = dmpcs.build_operator(measurement.operator)(centered)
    noise_std = float(y.square().mean().sqrt()) * 10 ** (-snr / 20)
    return replace(measurement, y=rng.normal(measurement.y, noise_std), noise=noise_std)


def sample_case(
    index: int, photographs: Sequence[Image.Image], is_stress: bool
) -> tuple[np.ndarray, dmpcs.Measurement, dict[str, Any]]:
    """Return the ground truth, the measurement and the labels of the case at `index`."""
    rng = np.random.default_rng([2**32 + is_stress, index])
    image, channel_type, source = sample_scene(photographs, is_stress, rng)
    name = choose_key(STRESS_OPERATORS if is_stress else OPERATORS, rng)
    if name == "gaussian" and channel_type == "gray":  # Its solver is the slowest.
        image = image[:32, :48]
    options = sample_sensing_options(name, image.shape[:2], rng)
    channels = None if channel_type == "gray" else channel_type
    measurement = dmpcs.sense(image, channels=channels, **options)
    snr = np.inf if rng.random() < 0.45 else rng.uniform(3, 35)
    labels = {"operator": name, "source": source, "channel_type": channel_type, "snr": snr}
    labels |= {
        "preset": "fast" if is_stress else choose_key(PRESETS, rng),
        "rate": measurement.rate,
    }
    return image, add_noise(measurement, image, snr, rng), labels


def sample_fourier_case(
    index: int, photographs: Sequence[Image.Image]
) -> tuple[np.ndarray, dmpcs.Measurement, dict[str, Any]]:
    """Return a larger, noiseless case like those of `sample_case`.

    Under this operator a small image's bootstrap error comes mostly from its borders.
    """
    rng, photograph = np.random.default_rng([2**33, index]), photographs[index % len(photographs)]
    pixels, size = np.asarray(photograph.convert("L")) / 255, int(rng.choice([96, 128, 160]))
    top, left = rng.integers(np.subtract(pixels.shape, size))
    image, rate = pixels[top : top + size, left : left + size], 0.03 * 12 ** rng.random()
    labels = {"operator": "fourier", "source": "photograph", "channel_type": "gray", "snr": np.inf}
    labels |= {"preset": "fast" if index % 3 == 0 else "balanced", "rate": rate}
    return image, dmpcs.sense(image, rate, operator="fourier"), labels
