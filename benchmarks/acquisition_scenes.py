"""Seeded scenes for benchmarks/acquisition.py: photographs, text, targets and sparse scenes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter


def crop_photograph(path: Path, size: int, generator: np.random.Generator) -> np.ndarray:
    """Return a random square crop of at least half the shorter side, resized to `size`."""
    image = Image.open(path).convert("L")
    side = int(min(image.size) * generator.uniform(0.5, 1))
    left, top = (int(generator.integers(length - side + 1)) for length in image.size)
    box = (left, top, left + side, top + side)
    return np.asarray(image.resize((size, size), Image.Resampling.LANCZOS, box)) / 255


def draw_text(size: int, font_size: int, generator: np.random.Generator) -> np.ndarray:
    """Return white lines of random characters on black."""
    lines = ("".join(generator.choice(list("ABEHKRSaegmnst2358"), 12)) for _ in range(8))
    canvas = Image.new("L", (size, size))
    font = ImageFont.load_default(font_size)
    ImageDraw.Draw(canvas).text((2, 1), "\n".join(lines), 255, font=font, spacing=1)
    return np.asarray(canvas) / 255


def draw_points(size: int, count: int, blur: float, generator: np.random.Generator) -> np.ndarray:
    """Return `count` point sources, blurred by a Gaussian of `blur` pixels."""
    image = np.zeros(size * size)
    image[generator.choice(image.size, count, replace=False)] = generator.uniform(0.4, 1, count)
    image = gaussian_filter(image.reshape(size, size), blur)
    return image / image.max()


def build_scenes(directory: Path, size: int, seed: int) -> dict[str, np.ndarray]:
    """Return 32 scenes by name, each (size, size) in 0..1. `directory` contains photographs."""
    generator = np.random.default_rng(seed)
    paths = sorted(path for path in directory.iterdir() if path.suffix in (".jpg", ".png"))
    scenes = {
        f"photograph {index}": crop_photograph(paths[index % len(paths)], size, generator)
        for index in range(16)
    }
    row, column = (np.mgrid[:size, :size] + 0.5) / size
    top, left = generator.uniform(0.1, 0.4, 2)
    radius = np.hypot(row - top - 0.25, column - left - 0.25)
    scenes |= {
        "text small": draw_text(size, 10, generator),
        "text medium": draw_text(size, size // 3 + 2, generator),
        "text large": draw_text(size, size * 3 // 4, generator),
        "text inverted": 1 - draw_text(size, size // 2, generator),
        "target centered square": np.maximum(abs(row - 0.5), abs(column - 0.5)) < 0.25,
        "target rectangle": (row > top) & (row < 0.8) & (column > left) & (column < 0.7),
        "target disk": 0.2 + 0.7 * (radius < 0.3),
        "target bars": (np.sin(40 * column**1.5) > 0) & (abs(row - 0.5) < 0.35),
        "target star": np.sin(8 * np.arctan2(row - 0.5, column - 0.5)) > 0,
        "target checkerboard": (row * 5 // 1 + column * 5 // 1) % 2,
        "target ramp": column,
        "target flat": np.full((size, size), 0.6),
        "sparse point": draw_points(size, 1, 0, generator),
        "sparse stars": draw_points(size, 8, 0, generator),
        "sparse beads": draw_points(size, 10, size / 40, generator),
        "sparse spot": draw_points(size, 1, size / 12, generator),
    }
    return {name: scene.astype(np.float64) for name, scene in scenes.items()}
