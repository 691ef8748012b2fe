"""How often `import` rejects or degrades correct acquisitions, and lets faulty ones through.

Usage: acquisition.py PHOTOGRAPH_DIRECTORY [--size 32] [--seed 0] [--cameras NAME ...] [--verbose]

Each of 32 scenes is measured by each camera at 25%, at one of three SNRs in rotation: once
correctly, and with `--fault-count` random faults. The SNR is that of the measurements of the
scene less its mean. Images come from the `fast` preset with the noise stated. A loss is the PSNR
under the true options without validation, less the PSNR under the defaults. A PSNR ignores the
image's mean and any flip or transposition, and is capped at 60 dB.
"""

import argparse
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import torch
from acquisition_scenes import build_scenes

import dmpcs
from dmpcs.acquisition.pattern_export import build_pattern_metadata, iterate_patterns
from dmpcs.io.npz import encode_archive
from dmpcs.operator_factory import OperatorConfig
from dmpcs.operators.blocks import split_blocks
from dmpcs.operators.hadamard_orders import SQUARE_HADAMARD_ORDERS as ORDERS

RATE = 0.25
SNRS = (15, 30, 50)
MAX_PSNR = 60
CAMERAS = (
    "hadamard",
    "hadamard-01",
    "hadamard-pairs",
    "dct",
    "gaussian",
    "random-01",
    "blocks",
    "spectral",
)
CORRECTABLE_FAULTS = ("drift", "spike", "dropout", "saturated", "nan")
FAULTS = (*CORRECTABLE_FAULTS, "lost", "repeated", "no first", "dark frames", "wrong order")


@dataclass
class Camera:
    """Displayed (frame, pixel) patterns, and the `import_readings` options that describe them."""

    frames: np.ndarray
    options: dict = field(default_factory=dict)
    order: str | None = None
    """The true Hadamard order, which `import` is not told."""
    gain: float = 1.0

    def measure(self, scene: np.ndarray) -> np.ndarray:
        size = int(self.frames.shape[1] ** 0.5)
        blocks = split_blocks(torch.from_numpy(scene)[None, None], (size, size))[0].flatten(1)
        return (blocks.numpy() @ self.frames.T).ravel()


def split_signs(patterns: np.ndarray) -> np.ndarray:
    """Return the positive and the negative part of each pattern, interleaved."""
    return np.stack([patterns.clip(0), (-patterns).clip(0)], 1).reshape(2 * len(patterns), -1)


def build_camera(name: str, size: int, order: str, directory: Path) -> Camera:
    kind = name.partition("-")[0]
    if kind in ("random", "blocks"):
        block = 16 if kind == "blocks" else None
        pixel_count = (block or size) ** 2
        matrix = np.random.default_rng(0).random((int(RATE * pixel_count), pixel_count)) < 0.5
        matrix = 2.0 * matrix - 1 if block else 1.0 * matrix
        return Camera(matrix, {"matrix": matrix, "block": block})
    config = OperatorConfig(kind, order=order if kind == "hadamard" else None)
    spec = config.build_spec_for_rate((size, size), RATE)
    patterns = np.concatenate([*iterate_patterns(spec)]).reshape(-1, size * size).astype(float)
    if kind == "spectral":
        metadata = build_pattern_metadata(spec, as_images=True)
        (path := directory / "description.npz").write_bytes(encode_archive(metadata))
        return Camera(split_signs(patterns / metadata.scale), {"patterns": path, "pairs": True})
    if kind != "hadamard":
        return Camera(patterns, {"operator": kind})
    signs = np.sign(patterns)
    if name == "hadamard-pairs":
        return Camera(split_signs(signs), {"operator": kind, "pairs": True}, order)
    if name == "hadamard-01":
        return Camera(signs.clip(0), {"operator": kind}, order, 0.5)
    return Camera(signs, {"operator": kind}, order)


def compute_noise_std(camera: Camera, scene: np.ndarray, snr: float) -> float:
    """Return the noise of one raw value. A flat field counts as having a contrast of 0.02."""
    texture = np.random.default_rng(0).normal(0, 0.02, scene.shape)
    signal = camera.measure(scene - scene.mean() if np.ptp(scene) else texture)
    if camera.options.get("pairs"):
        signal = (signal[::2] - signal[1::2]) / 2**0.5
    return float(signal.std() * 10 ** (-snr / 20))


def corrupt_measurements(
    y: np.ndarray, fault: str, noise_std: float, generator: np.random.Generator
) -> np.ndarray:
    """Return `y` with `fault`, at a uniformly random index where it has one."""
    index, time = int(generator.integers(len(y))), np.linspace(0, 1, len(y))
    if fault == "drift":
        curves = time, 1 - np.exp(-3 * time), np.sin(generator.uniform(3, 9) * time)
        curve = curves[generator.integers(3)]
        return y * (
            1 + generator.choice([-1, 1]) * generator.uniform(0.005, 0.03) * curve / np.ptp(curve)
        )
    if fault == "dark frames":
        return np.r_[generator.normal(0, noise_std, generator.integers(1, 9)), y]
    if fault in ("lost", "no first"):
        return np.delete(y, index if fault == "lost" else 0)
    if fault == "repeated":
        return np.insert(y, index, generator.normal(y[index], noise_std))
    peak = np.abs(y).max()
    values = {"spike": y[index] + 0.1 * peak, "dropout": 0, "saturated": 1.2 * peak, "nan": np.nan}
    return np.where(np.arange(len(y)) == index, values[fault], y) if fault in values else y


def compute_psnr(measurement: dmpcs.Measurement, scene: np.ndarray, gain: float) -> float:
    """Return the PSNR apart from the mean and the orientation, which the data may leave open."""
    image = dmpcs.reconstruct(measurement, preset="fast", device="cpu").image / gain
    error = min(np.var(np.rot90(x, turns) - scene) for x in (image, image.T) for turns in range(4))
    return float(-10 * np.log10(max(error, 10 ** (-MAX_PSNR / 10))))


class Experiment:
    """One scene, camera and noise level."""

    def __init__(self, camera: Camera, scene: np.ndarray, snr: float, seed: list[int]) -> None:
        self.camera, self.scene, self.generator = camera, scene, np.random.default_rng(seed)
        self.noise_std = compute_noise_std(camera, scene, snr)
        self.y = self.generator.normal(camera.measure(scene), self.noise_std)
        self.baseline = self.import_values(self.y, order=camera.order, check=False)

    def import_values(self, y: np.ndarray, **options: object) -> dmpcs.Measurement:
        options = self.camera.options | options
        return dmpcs.import_readings(y, self.scene.shape, noise=self.noise_std, **options)

    @cached_property
    def baseline_psnr(self) -> float:
        return compute_psnr(self.baseline, self.scene, self.camera.gain)

    def run(self, fault: str) -> tuple[float | None, str]:
        """Return the loss in dB, or None for a rejection, and what `import` said."""
        y, order = corrupt_measurements(self.y, fault, self.noise_std, self.generator), None
        if fault == "wrong order":
            order = self.generator.choice([o for o in ORDERS if o != self.camera.order])
        try:
            measurement = self.import_values(y, order=order)
        except dmpcs.DmpcsError as error:
            return None, str(error)
        message = "; ".join(measurement.corrections)
        if measurement.operator == self.baseline.operator and np.array_equal(
            measurement.y, self.baseline.y
        ):
            return 0.0, message
        return self.baseline_psnr - compute_psnr(measurement, self.scene, self.camera.gain), message


def print_summary(losses: dict[str, list[float | None]]) -> None:
    print(f"{'':14}cases  rejected  over 0.1 dB  over 1 dB  median loss")
    for name, values in losses.items():
        accepted = np.array([loss for loss in values if loss is not None])
        counts = len(values), values.count(None), (accepted > 0.1).sum(), (accepted > 1).sum()
        median = np.median(accepted) if len(accepted) else np.nan
        print(f"{name:14}{counts[0]:5}{counts[1]:10}{counts[2]:13}{counts[3]:11}{median:13.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cameras", nargs="+", choices=CAMERAS, default=CAMERAS)
    parser.add_argument("--fault-count", type=int, default=2)
    parser.add_argument("--verbose", action="store_true", help="print each failure")
    arguments = parser.parse_args()
    scenes = build_scenes(arguments.photographs, arguments.size, arguments.seed)
    losses: dict[str, list[float | None]] = {name: [] for name in ("correct", *FAULTS)}
    for camera_name, (index, scene_name) in product(arguments.cameras, enumerate(scenes)):
        seed = [arguments.seed, CAMERAS.index(camera_name), index]
        rotation = sum(seed)
        order = ORDERS[rotation // 2 % len(ORDERS)] if rotation % 2 else "zigzag"
        snr = SNRS[rotation % len(SNRS)]
        with tempfile.TemporaryDirectory() as directory:
            camera = build_camera(camera_name, arguments.size, order, Path(directory))
            experiment = Experiment(camera, scenes[scene_name], snr, seed)
            faults = FAULTS if camera.order else FAULTS[:-1]
            chosen = experiment.generator.choice(faults, arguments.fault_count, replace=False)
            for fault in ("correct", *map(str, chosen)):
                loss, message = experiment.run(fault)
                losses[fault].append(loss)
                must_pass = fault in ("correct", *CORRECTABLE_FAULTS)
                limit = 0.1 if fault == "correct" else 1
                if arguments.verbose and (must_pass if loss is None else loss > limit):
                    case = f"{camera_name} {camera.order or ''}, {scene_name}, {snr} dB, {fault}"
                    print(f"{case}: {'rejected' if loss is None else f'{loss:.1f} dB'}: {message}")
    print_summary(losses)


if __name__ == "__main__":
    main()
