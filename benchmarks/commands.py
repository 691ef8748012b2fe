"""The time and memory of every command, on a small and a large input. Usage: commands.py [WORD]

With WORD, only the commands that contain it are run.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from process_timing import run_dmpcs
from speed import load_sample_image

import dmpcs

COMMANDS = [
    "demo",
    "info 256.npz",
    "sense 256.png --rate 0.1",
    "sense 2048.png --rate 0.1",
    "reconstruct 256.npz --report report.html",
    "reconstruct 2048.npz --preset fast",
    "reconstruct 2048.npz --method linear",
    "reconstruct 1024.npz --method tv",
    "reconstruct batch --preset fast",
    "import hadamard64.csv --shape 64x64 --operator hadamard",
    "reconstruct hadamard64.npz",
    "import hadamard1024.csv --shape 1024x1024 --operator hadamard",
    "reconstruct hadamard1024.npz",
    "import matrix128.csv --shape 128x128 --matrix matrix.npy",
    "reconstruct matrix128.npz",
    "patterns --shape 64x64 --rate 0.1 -o pattern_images",
    "patterns --shape 256x256 --rate 0.1 --operator hadamard -o patterns.npy",
]


def write_camera_files(
    name: str, size: int, rate: float | None, **operator_options: object
) -> None:
    """Write measurements at about 40 dB SNR, as text and as a file with unknown noise."""
    y = dmpcs.sense(load_sample_image((size, size)), rate, **operator_options).y
    y = y + np.random.default_rng(0).normal(0, y[1:].std() / 100, y.shape)
    np.savetxt(f"{name}.csv", y)
    dmpcs.import_readings(y, (size, size), **operator_options).save(f"{name}.npz")


def write_inputs(commands: str) -> None:
    Path("batch").mkdir()
    for size in (256, 1024, 2048):
        Image.fromarray((255 * load_sample_image((size, size))).astype(np.uint8)).save(
            f"{size}.png"
        )
        dmpcs.sense(f"{size}.png").save(f"{size}.npz")
    for seed in range(20):
        dmpcs.sense("256.png", seed=seed).save(f"batch/{seed}.npz")
    for size in (64, 1024):
        if f"hadamard{size}" in commands:
            write_camera_files(f"hadamard{size}", size, 0.1, operator="hadamard")
    if "matrix128" in commands:
        np.save("matrix.npy", np.random.default_rng(0).random((4096, 128, 128), "f") < 0.5)
        write_camera_files("matrix128", 128, None, matrix="matrix.npy")


def main() -> None:
    commands = [command for command in COMMANDS if "".join(sys.argv[1:]) in command]
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs(" ".join(commands))
        print("seconds  peak GB")
        for command in commands:
            force = [] if command.startswith("info") else ["--force"]
            seconds, peak_gb, _ = run_dmpcs(*command.split(), *force)
            print(f"{seconds:7.1f} {peak_gb:8.2f}  {command}", flush=True)


if __name__ == "__main__":
    main()
