"""Compare the joint reconstruction of stacks with reconstructing each channel separately.

Usage: stacks.py bands|frames FILE.npy...    HxWxC arrays, reduced to 64x64 by block means
       stacks.py static FILE.npy...          a square that moves over the first channel
       stacks.py line FILE.npy...            a line in one band of 3x3 pixels
       stacks.py onepix DIRECTORY            the ONE-PIX acquisition, with spectra.npy

The operator is zig-zag Hadamard at 25%. The SNR is that of the measurements other than the mean.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

SIZE = 64


def load_stack(path):
    stack = np.load(path).astype(np.float64)
    factor = len(stack) // SIZE
    stack = stack.reshape(SIZE, factor, SIZE, factor, -1).mean((1, 3))
    return stack / stack.max()


def sense_stack(stack, snr, channels):
    options = {"rate": 0.25, "operator": "hadamard", "channels": channels}
    y = dmpcs.sense(stack, **options).y.reshape(stack.shape[2], -1)
    return dmpcs.sense(stack, noise=np.sqrt(np.mean(y[:, 1:] ** 2)) / 10 ** (snr / 20), **options)


def build_gray_measurement(measurement, y):
    spec = structs.replace(measurement.operator, channels=1)
    return replace(measurement, y=y, operator=spec, channel_type="gray", wavelengths=None)


def reconstruct_separately(measurement, step=1):
    channels = measurement.y.reshape(measurement.shape[2], -1)[::step]
    results = dmpcs.reconstruct([build_gray_measurement(measurement, y) for y in channels])
    return np.dstack([result.image for result in results])


def reconstruct_jointly(measurement):
    return dmpcs.reconstruct(measurement).image


def measure_time(function, *arguments):
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


def compare_stack(path, channels):
    stack = load_stack(path)
    for snr in (15, 30):
        measurement = sense_stack(stack, snr, channels)
        separate, separate_seconds = measure_time(reconstruct_separately, measurement)
        joint, joint_seconds = measure_time(reconstruct_jointly, measurement)
        gains = [
            compute_psnr(joint[..., c], stack[..., c])
            - compute_psnr(separate[..., c], stack[..., c])
            for c in range(stack.shape[2])
        ]
        print(
            f"{path.stem}, {snr} dB: separately {compute_psnr(separate, stack):.2f} dB in"
            f" {separate_seconds:.1f} s, jointly {compute_psnr(joint, stack):.2f} dB in"
            f" {joint_seconds:.1f} s; gain by channel: mean {np.mean(gains):.2f},"
            f" least {min(gains):.2f}"
        )


def compare_static_background(path):
    """Score the lower half, which the square never enters, against a video without the square."""
    background = load_stack(path)[..., :1]
    video = (background / background.max()).repeat(16, 2)
    static_video = video.copy()
    for index in range(16):
        video[20:28, 4 + 3 * index : 12 + 3 * index, index] = 1
    for snr in (5, 15):
        static = sense_stack(static_video, snr, "frames")
        mean = build_gray_measurement(static, static.y.reshape(16, -1).mean(0))
        averaged = dmpcs.reconstruct(replace(mean, noise=static.noise / 4)).image[..., None]
        moving = dmpcs.sense(video, 0.25, 0, static.noise, operator="hadamard", channels="frames")
        results = {"separately": reconstruct_separately(moving), "averaged": averaged}
        results["jointly"] = reconstruct_jointly(moving)
        scores = (f"{k} {compute_psnr(x[32:], video[32:]):.2f} dB" for k, x in results.items())
        print(f"{path.stem}, {snr} dB: {', '.join(scores)}")


def compare_line(path):
    """Print the fraction of the line's amplitude that each reconstruction recovers."""
    plain = load_stack(path)
    region = np.s_[40:43, 20:23, plain.shape[2] // 2]
    for amplitude in (0.1, 0.3):
        stack = plain.copy()
        stack[region] += amplitude
        measurements = [sense_stack(x, 15, "bands") for x in (stack, plain)]
        bands = [m.y.reshape(stack.shape[2], -1)[region[2]] for m in measurements]
        separate = map(reconstruct_jointly, map(build_gray_measurement, measurements, bands))
        separate_change = np.subtract(*separate)[region[:2]].mean()
        joint_change = np.subtract(*map(reconstruct_jointly, measurements))[region].mean()
        print(
            f"{path.stem}, amplitude {amplitude}: separately {separate_change / amplitude:.0%},"
            f" jointly {joint_change / amplitude:.0%}"
        )


def compare_onepix(directory):
    """Score the even bands against the inverse transform of their odd neighbors' mean."""
    spectra = np.load(directory / "spectra.npy")
    options = {"shape": (32, 32), "operator": "hadamard", "order": "walsh", "pairs": True}
    measurement = dmpcs.import_readings(spectra, **options)
    _, seconds = measure_time(reconstruct_jointly, measurement)
    print(f"All {spectra.shape[1]:,} bands: {seconds:.1f} s")

    y, step = measurement.y.reshape(spectra.shape[1], -1), 10
    spec = structs.replace(measurement.operator, channels=len(y[2:-1:2]))
    even, odd = (
        replace(measurement, y=values.ravel(), operator=spec)
        for values in (y[2:-1:2], (y[1:-2:2] + y[3::2]) / 2)
    )
    inverse, reference = (
        dmpcs.reconstruct(replace(m, noise=0), "linear").image[..., ::step] for m in (even, odd)
    )
    results = {"inverse": inverse, "separately": reconstruct_separately(even, step)}
    results["jointly"] = reconstruct_jointly(even)[..., ::step]
    for name, image in results.items():
        print(f"{name}: RMS difference {np.sqrt(np.mean((image - reference) ** 2)):.4g}")


if __name__ == "__main__":
    mode, *paths = sys.argv[1:]
    dmpcs.reconstruct(dmpcs.sense(np.eye(SIZE), 0.25, operator="hadamard"))  # Load the weights.
    comparisons = {"static": compare_static_background, "line": compare_line}
    comparisons["onepix"] = compare_onepix
    for path in map(Path, paths):
        comparisons[mode](path) if mode in comparisons else compare_stack(path, mode)
