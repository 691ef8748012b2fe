"""Time dmpcs on a GPU at a rate of 10%: one image at a time, and a batch under one operator."""

from functools import partial

import torch
from speed import load_sample_image, measure_seconds

import dmpcs
from dmpcs.batching import run_requests
from dmpcs.config import ReconstructionConfig
from dmpcs.scoring import ReconstructionRequest

CASES = [
    ("spectral", (256, 256), 1, ["fast", "balanced", "best"]),
    ("spectral", (256, 256), 64, ["fast", "balanced"]),
    ("spectral", (256, 256, 3), 1, ["fast", "balanced"]),
    ("spectral", (2048, 2048), 1, ["fast", "balanced"]),
    ("hadamard", (128, 128), 1, ["fast", "balanced"]),
    ("hadamard", (1024, 1024), 1, ["fast", "balanced"]),
]


def run_batch(requests: list[ReconstructionRequest], preset: str) -> None:
    list(run_requests(requests, ReconstructionConfig(preset=preset), "cuda"))


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: seconds per image")
    for operator, shape, batch_size, presets in CASES:
        requests = [
            ReconstructionRequest(dmpcs.sense(load_sample_image(shape), operator=operator))
        ] * batch_size
        for preset in presets:
            run_batch(requests, preset)  # The first run loads the weights and the kernels.
            (seconds,) = measure_seconds(partial(run_batch, requests, preset))
            print(f"{operator} {shape} x{batch_size} {preset}: {seconds / batch_size:.4f}")


if __name__ == "__main__":
    main()
