"""Synthetic gray scenes in 0..1, of the kinds that labs image to test a camera."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

Shape = tuple[int, int]


def draw_text(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Return lines of random characters."""
    canvas, font_size = Image.new("L", shape[::-1]), int(rng.integers(9, 24))
    characters = list(string.ascii_letters + string.digits + 10 * " ")
    for top in range(-font_size // 2, shape[0], round(font_size * rng.uniform(1.1, 1.8))):
        line = "".join(rng.choice(characters, shape[1] // 4))
        ImageDraw.Draw(canvas).text((0, top), line, 255, ImageFont.load_default(font_size))
    return np.asarray(canvas) / 255


def draw_bars(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Return a binary target: groups of three bars, of several widths."""
    image = np.zeros(shape)
    for _ in range(rng.integers(2, 7)):
        view = image if rng.random() < 0.5 and shape[0] > 1 else image.T
        width = int(rng.integers(1, max(3, max(shape) // 10)))
        top, left = (int(rng.integers(max(1, size - 5 * width))) for size in view.shape)
        for index in range(3):
            view[top + 2 * index * width :][:width, left : left + 5 * width] = 1
    return image


def draw_star(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Return a binary Siemens star."""
    rows, columns = (np.arange(size) - size * rng.uniform(0.4, 0.6) for size in shape)
    is_white = np.sin(rng.integers(2, 12) * np.arctan2(rows[:, None], columns) + rng.random()) > 0
    return 1.0 * (is_white & (np.hypot(rows[:, None], columns) < 0.4 * max(shape)))


def draw_points(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Return a few blurred points, like stars or spectral lines."""
    image = np.zeros(shape)
    count = rng.integers(3, 20)
    image.flat[rng.integers(image.size, size=count)] = rng.uniform(0.2, 1, count)
    image = gaussian_filter(image, rng.uniform(0.5, 2.5))
    return image / image.max()


SCENES = {"text": draw_text, "bars": draw_bars, "star": draw_star, "points": draw_points}
