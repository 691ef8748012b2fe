"""Time dmpcs through both interfaces, beside the layers of ISTA-Net+, the fastest baseline.

Usage: speed.py [--large]. With --large it times large images instead, with their peak memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from process_timing import run_dmpcs
from skimage import color, data
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import dmpcs
from dmpcs.config import PRESETS
from dmpcs.io.weights import load_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.models.unfolded import CorrectionBlock
from dmpcs.models.wiener_denoiser import WienerResidualDenoiser
from dmpcs.runtime.devices import configure_allocator, create_autocast_context, has_bfloat16

CPU = torch.device("cpu")
SHAPES = [(64, 64), (256, 256), (257, 263), (256, 256, 3), (750, 1000)]
LARGE = [((1000, 1000), "balanced"), ((3000, 4000), "balanced"), ((4000, 6000, 3), "fast")]


def measure_seconds(*functions: Callable[[], object]) -> list[float]:
    """Return value function's median over up to 9 interleaved rounds, or 8 seconds."""
    rounds: list[list[float]] = []
    while len(rounds) < 9 and np.sum(rounds) < 8:
        rounds.append([])
        for function in functions:
            start_time = time.perf_counter()
            function()
            rounds[-1].append(time.perf_counter() - start_time)
    return [*map(median, zip(*rounds, strict=True))]


def build_python_command(*arguments: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def build_baseline() -> Callable[[], object]:
    """Return nine phases of six 3x3 convolutions on 264x264, in float32, with random weights."""
    layers: list[nn.Module] = []
    for _ in range(9):
        layers.append(nn.Conv2d(1, 32, 3, padding=1))
        for _ in range(4):
            layers += [nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(inplace=True)]
        layers.append(nn.Conv2d(32, 1, 3, padding=1))
    network = nn.Sequential(*layers).requires_grad_(False).to(memory_format=torch.channels_last)
    return partial(network, torch.rand(1, 1, 264, 264))


def load_sample_image(shape: tuple[int, ...]) -> np.ndarray:
    sample = data.astronaut() / 255 if len(shape) == 3 else color.rgb2gray(data.astronaut())
    padding = [
        (0, max(0, target_size - size))
        for target_size, size in zip(shape, sample.shape, strict=True)
    ]
    return np.pad(sample, padding, "symmetric")[: shape[0], : shape[1]]


@contextmanager
def prepare_reconstruct_command(measurement: dmpcs.Measurement) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as directory:
        measurement.save(path := Path(directory, "y.npz"))
        yield ["reconstruct", str(path), "--device", "cpu", "--force", "--quiet"]


def measure_overhead_fraction(function: Callable[[], object]) -> float:
    """Return the time fraction outside the denoiser and correction blocks, with their filters."""
    network_seconds = []

    def wrap_with_timer(method: Callable[..., object]) -> Callable[..., object]:
        def call_method(*arguments: object, **options: object) -> object:
            start_time = time.perf_counter()
            result = method(*arguments, **options)
            network_seconds.append(time.perf_counter() - start_time)
            return result

        return call_method

    with (
        patch.object(
            WienerResidualDenoiser, "denoise", wrap_with_timer(WienerResidualDenoiser.denoise)
        ),
        patch.object(CorrectionBlock, "forward", wrap_with_timer(CorrectionBlock.forward)),
    ):
        start_time = time.perf_counter()
        function()
        return 1 - sum(network_seconds) / (time.perf_counter() - start_time)


def measure_flop_rates() -> list[float]:
    """Return GFLOP/s of one large convolution and of the U-Net, as direct convolutions."""
    network = load_weights(BUNDLED_WEIGHTS["gray"], CPU).model.network
    x, kernel = (
        torch.randn(shape).contiguous(memory_format=torch.channels_last)
        for shape in [(1, 64, 128, 128), (64, 64, 3, 3)]
    )
    functions = [
        partial(torch.conv2d, x, kernel, padding=1),
        partial(network, torch.randn(1, 24), torch.randn(1, 256, 256, 4)),
    ]
    counts = []
    for function in functions:
        with torch.autocast("cpu", torch.float16), FlopCounterMode(display=False) as counter:
            function()  # In half precision the network does not use Winograd.
        counts.append(counter.get_total_flops())
    with create_autocast_context(CPU):
        return [
            count / seconds / 1e9
            for count, seconds in zip(counts, measure_seconds(*functions), strict=True)
        ]


def time_presets() -> None:
    solve = partial(dmpcs.reconstruct, dmpcs.sense(load_sample_image((256, 256))), device="cpu")
    print("preset    seconds  ISTA-Net+  ratio  outside networks")
    for preset in PRESETS:
        function = partial(solve, preset=preset)
        ours, baseline = measure_seconds(function, build_baseline())
        outside = measure_overhead_fraction(function)
        note = "" if PRESETS[preset].fine_tunes else f"{outside:8.0%}"
        print(f"{preset:9} {ours:7.3f} {baseline:10.3f} {ours / baseline:6.2f}", note)
    best, ours = measure_flop_rates()
    print(f"U-Net {ours:.0f} GFLOP/s, {ours / best:.0%} of one large convolution's {best:.0f}\n")


def time_shapes() -> None:
    print("shape          sense  linear    fast  balanced  command  import torch")
    for shape in SHAPES:
        sense = partial(dmpcs.sense, load_sample_image(shape))
        solve = partial(dmpcs.reconstruct, sense(), device="cpu")
        times = measure_seconds(
            sense, partial(solve, "linear"), partial(solve, preset="fast"), solve
        )
        with prepare_reconstruct_command(sense()) as command:
            times += measure_seconds(
                build_python_command("-m", "dmpcs", *command),
                build_python_command("-c", "import torch"),
            )
        print(f"{'x'.join(map(str, shape)):11}", *(f"{value:8.3f}" for value in times))
    print(f"dmpcs --help  {measure_seconds(build_python_command('-m', 'dmpcs', '--help'))[0]:.2f}")


def time_large_images() -> None:
    print("shape, preset: the whole command's seconds, per megapixel, and peak GB (on Linux)")
    for shape, preset in LARGE:
        with prepare_reconstruct_command(dmpcs.sense(load_sample_image(shape))) as command:
            seconds, peak, _ = run_dmpcs(*command, "--preset", preset)
        print(
            shape, preset, f"{seconds:.1f} {seconds * 1e6 / (shape[0] * shape[1]):.2f} {peak:.2f}"
        )


def main() -> None:
    configure_allocator()
    print(f"{torch.get_num_threads()} threads of {os.cpu_count()}; a rate of 10%")
    if "--large" in sys.argv:
        time_large_images()
        return
    if has_bfloat16(CPU):
        print("In bfloat16")
        time_presets()
    with patch("dmpcs.runtime.devices.has_bfloat16", return_value=False):
        print("In float32")
        time_presets()
    time_shapes()


if __name__ == "__main__":
    main()
