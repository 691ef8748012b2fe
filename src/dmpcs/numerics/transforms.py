"""Orthonormal transforms: the 2-D DCT, Hartley, Walsh-Hadamard and opponent colors."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

_MAX_DCT_MATRIX_LENGTH = 512  # Up to this length a matrix product is faster than the FFT.
_FFT_CHUNK_SIZE = 256
_HADAMARD_RADIX = 32


@lru_cache(maxsize=64)
def _get_twiddle_factors(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    index = torch.arange(length // 2 + 1, dtype=dtype, device=device)
    scale = torch.where(index == 0, 1.0, 2.0).to(dtype).div(length).sqrt()
    return torch.polar(scale, -math.pi * index / (2 * length))


def _dct_by_fft(x: Tensor) -> Tensor:
    """Return the DCT-II along the last axis, from a real FFT of equal length (Makhoul, 1980)."""
    length = x.shape[-1]
    reordered = torch.cat([x[..., ::2], x[..., 1::2].flip(-1)], -1)
    spectrum = torch.fft.rfft(reordered) * _get_twiddle_factors(length, x.dtype, x.device)
    return torch.cat([spectrum.real, -spectrum.imag[..., 1 : (length + 1) // 2].flip(-1)], -1)


def _idct_by_fft(x: Tensor) -> Tensor:
    length, even_count = x.shape[-1], (x.shape[-1] + 1) // 2
    imaginary = nn.functional.pad(-x[..., even_count:].flip(-1), (1, 0))
    spectrum = torch.complex(x[..., : length // 2 + 1], imaginary)
    inverse_factors = _get_twiddle_factors(length, x.dtype, x.device).reciprocal()
    reordered = torch.fft.irfft(spectrum * inverse_factors, length)
    result = torch.empty_like(reordered)
    result[..., ::2], result[..., 1::2] = (
        reordered[..., :even_count],
        reordered[..., even_count:].flip(-1),
    )
    return result


@lru_cache(maxsize=192)  # Large enough that validation never frees one that a CUDA graph reads.
def _get_dct_matrix(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the matrix whose columns are the cosines."""
    return _dct_by_fft(torch.eye(length, dtype=torch.float64)).to(device, dtype).contiguous()


@cache
def _get_hadamard_matrix(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    from scipy.linalg import hadamard  # Slow to import.

    return torch.from_numpy(hadamard(length) / math.sqrt(length)).to(device, dtype)


def _apply_to_both_axes(transform: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Transform chunks of rows, which keeps the complex temporaries in the processor cache."""
    for _ in range(2):
        row_count = max(_FFT_CHUNK_SIZE, _FFT_CHUNK_SIZE**2 // x.shape[-2])  # For short rows.
        x = torch.cat([transform(rows) for rows in x.mT.split(row_count, -2)], -2)
    return x


def dct(x: Tensor) -> Tensor:
    """Return the orthonormal DCT-II of the last two axes of `x`."""
    if max(x.shape[-2:]) > _MAX_DCT_MATRIX_LENGTH:
        return _apply_to_both_axes(_dct_by_fft, x)
    vertical, horizontal = (_get_dct_matrix(size, x.dtype, x.device) for size in x.shape[-2:])
    return vertical.T @ (x @ horizontal)


def idct(x: Tensor) -> Tensor:
    """Return the inverse of `dct` over the last two axes of `x`."""
    if max(x.shape[-2:]) > _MAX_DCT_MATRIX_LENGTH:
        return _apply_to_both_axes(_idct_by_fft, x)
    vertical, horizontal = (_get_dct_matrix(size, x.dtype, x.device) for size in x.shape[-2:])
    return vertical @ (x @ horizontal.T)


def compute_radial_frequency(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """Return the (height, width) radial frequencies of DCT coefficients; 1 is Nyquist."""
    vertical = torch.arange(height, device=device) / height
    horizontal = torch.arange(width, device=device) / width
    return torch.hypot(vertical[:, None], horizontal)


def _apply_fft(name: Literal["rfft", "irfft"], x: Tensor, length: int) -> Tensor:
    """Apply an orthonormal real FFT of `length` values to the last axis of `x`.

    On a CPU, NumPy's is 2 to 5 times faster than torch's for lengths that are not powers of two.
    """
    if x.is_cpu and not torch.is_grad_enabled():
        return torch.from_numpy(getattr(np.fft, name)(x.numpy(force=True), length, norm="ortho"))
    return getattr(torch.fft, name)(x, length, norm="ortho")


class PartialHartley(nn.Module):
    """The outputs at `selected_indices` of the Hartley transform of `length` values.

    Output k is Re - Im of the FFT, whose upper half is the conjugate of its lower half, so a
    real FFT is enough.
    """

    bins: Tensor
    phases: Tensor
    adjoint_phases: Tensor

    def __init__(self, length: int, selected_indices: Tensor) -> None:
        super().__init__()
        self.length = length
        bins = torch.minimum(selected_indices, length - selected_indices)
        signs = torch.where(selected_indices == bins, -1.0, 1.0)
        # Real and imaginary parts, because `Module.to(dtype)` would make a complex buffer real.
        phases = torch.stack([torch.ones_like(signs), signs], -1)
        # The inverse FFT counts each bin twice, except the DC and Nyquist bins.
        bin_weights = torch.where(2 * bins % max(length, 1) == 0, 1, 0.5)
        self.register_buffer("bins", bins)
        self.register_buffer("phases", phases)
        self.register_buffer("adjoint_phases", phases * bin_weights[:, None])

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., length) to (..., len(selected_indices))."""
        bins = _apply_fft("rfft", x, self.length).index_select(-1, self.bins)
        return (bins * torch.view_as_complex(self.phases.to(x.dtype)).conj()).real

    def adjoint(self, y: Tensor) -> Tensor:
        """Map (..., len(selected_indices)) to (..., length)."""
        values = y * torch.view_as_complex(self.adjoint_phases.to(y.dtype))
        spectrum = values.new_zeros(*y.shape[:-1], self.length // 2 + 1)
        return _apply_fft("irfft", spectrum.index_add_(-1, self.bins, values), self.length)


def walsh_hadamard(x: Tensor) -> Tensor:
    """Return the orthonormal Sylvester transform of the last axis, which is its own inverse."""
    shape, stride = x.shape, min(x.shape[-1], _HADAMARD_RADIX)
    x = x.reshape(-1, stride) @ _get_hadamard_matrix(stride, x.dtype, x.device)
    while stride < shape[-1]:
        radix = min(shape[-1] // stride, _HADAMARD_RADIX)
        x = _get_hadamard_matrix(radix, x.dtype, x.device) @ x.view(-1, radix, stride)
        stride *= radix
    return x.reshape(shape)


@cache
def _get_opponent_matrix(dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = torch.tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]]).double()
    return nn.functional.normalize(rows).to(device, dtype)


def convert_rgb_to_opponent(rgb: Tensor, axis: int = 1) -> Tensor:
    """Rotate the 3 channels on `axis` to luma, red minus blue, and magenta minus green."""
    matrix = _get_opponent_matrix(rgb.dtype, rgb.device)
    return torch.tensordot(matrix, rgb.movedim(axis, 0), 1).movedim(0, axis)


def convert_opponent_to_rgb(opponent: Tensor, axis: int = 1) -> Tensor:
    """Invert `convert_rgb_to_opponent` over the 3 channels on `axis`."""
    matrix = _get_opponent_matrix(opponent.dtype, opponent.device)
    return torch.tensordot(matrix.T, opponent.movedim(axis, 0), 1).movedim(0, axis)
