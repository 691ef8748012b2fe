"""The definition of SNR that the benchmarks share."""

import numpy as np

import dmpcs


def compute_noise_std(snr: float, image: np.ndarray, **options) -> float:
    """Return the noise std for `snr` in dB, when `image` is sensed with `options`.

    The signal is the root mean square of the measurements, without the first (the DC term).
    """
    signal = float(np.sqrt(np.mean(dmpcs.sense(image, **options).y[1:] ** 2)))
    return signal * 10 ** (-snr / 20)
