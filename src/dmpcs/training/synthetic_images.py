"""Synthetic images of content that is rare in photographs: gratings, polygons, text and points."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

_IMAGE_SIZE = 256
_CANVAS_SIZE = 2 * _IMAGE_SIZE  # Supersampled, for antialiased edges.
_CHARACTERS = string.ascii_letters + string.digits + " " * 8 + "\n"


def _generate_smooth_noise(rng: np.random.Generator, grid_size: int) -> np.ndarray:
    coarse = Image.fromarray(rng.standard_normal((grid_size, grid_size), dtype=np.float32))
    return np.asarray(coarse.resize((_CANVAS_SIZE, _CANVAS_SIZE), Image.Resampling.BICUBIC))


def _generate_grating(rng: np.random.Generator) -> np.ndarray:
    rows, columns = np.indices((_CANVAS_SIZE, _CANVAS_SIZE), dtype=np.float32)
    angle, period = rng.uniform(0, np.pi), 5 * 6 ** rng.random()
    warp = 50 * rng.random() * _generate_smooth_noise(rng, int(rng.integers(2, 7)))
    wave = np.sin(2 * np.pi * (rows * np.sin(angle) + columns * np.cos(angle) + warp) / period)
    return np.tanh(wave * rng.uniform(0.5, 3)) * (1 + 0.25 * _generate_smooth_noise(rng, 12))


def _generate_texture(rng: np.random.Generator) -> Image.Image:
    pixels = rng.uniform(30, 225) + 20 * rng.random() * _generate_smooth_noise(rng, 5)
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        pixels = pixels + rng.uniform(8, 60) * _generate_grating(rng)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _generate_composite(rng: np.random.Generator) -> np.ndarray:
    """Return overlapping textured polygons, with arcs and text."""
    canvas = _generate_texture(rng)
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(3, 12)):
        mask = Image.new("1", canvas.size)
        circle = (*rng.uniform(0, _CANVAS_SIZE, 2), rng.uniform(20, 180))
        vertex_count = int(rng.choice([3, 4, 5, 60]))
        ImageDraw.Draw(mask).regular_polygon(circle, vertex_count, rng.uniform(0, 360), fill=1)
        canvas.paste(_generate_texture(rng), mask=mask)
    for _ in range(rng.integers(0, 12)):
        x, y = rng.uniform(-100, _CANVAS_SIZE, 2)
        box = (x, y, x + rng.uniform(10, 400), y + rng.uniform(10, 400))
        gray_level, line_width = int(rng.integers(256)), int(rng.integers(1, 8))
        draw.arc(box, rng.uniform(0, 360), rng.uniform(0, 360), gray_level, line_width)
        text = "".join(rng.choice(list(_CHARACTERS), 30))
        font = ImageFont.load_default(rng.uniform(16, 60))
        draw.text(tuple(rng.uniform(-100, _CANVAS_SIZE, 2)), text, int(rng.choice([10, 245])), font)
    blurred = canvas.filter(ImageFilter.GaussianBlur(1.5 * rng.random())).reduce(2)
    noise = rng.normal(0, 4 * rng.random(), blurred.size)
    return (np.asarray(blurred) + noise).clip(0, 255).astype(np.uint8)


def _generate_primitives(rng: np.random.Generator) -> np.ndarray:
    """Return points, thin lines and polygons on a constant background, as in a diagram."""
    canvas = Image.new("L", (_IMAGE_SIZE, _IMAGE_SIZE), int(rng.choice([0, 20, 255])))
    draw = ImageDraw.Draw(canvas)
    counts = (rng.random(3) < 0.55) * rng.integers(5, [25, 50, 600]) + [1, 0, 5]
    polygon_count, line_count, point_count = counts
    for _ in range(polygon_count):
        circle = (*rng.uniform(0, _IMAGE_SIZE, 2), rng.uniform(2, 60))
        angle, vertex_count = rng.choice([0, rng.uniform(0, 90)]), int(rng.choice([4, 60]))
        draw.regular_polygon(circle, vertex_count, float(angle), fill=int(rng.integers(256)))
    for _ in range(line_count):
        endpoints = rng.uniform(0, _IMAGE_SIZE, 4).tolist()
        draw.line(endpoints, int(rng.integers(256)), int(rng.integers(1, 3)))
    for _ in range(point_count):
        draw.point(rng.uniform(0, _IMAGE_SIZE, 2).tolist(), int(rng.integers(256)))
    return np.asarray(canvas.filter(ImageFilter.GaussianBlur(max(0, rng.uniform(-1, 1)))))


def generate_image(rng: np.random.Generator, is_color: bool = False) -> np.ndarray:
    """Return an 8-bit (256, 256) image, with random values from `rng`.

    If `is_color`, its gray levels are mapped through a random palette, to (256, 256, 3).
    """
    gray = _generate_primitives(rng) if rng.random() < 0.3 else _generate_composite(rng)
    if not is_color:
        return gray
    palette = rng.uniform(0, 255, (3, rng.integers(2, 6)))
    levels = np.linspace(0, 255, palette.shape[1])
    return np.dstack([np.interp(gray, levels, channel) for channel in palette]).astype(np.uint8)
