"""The caller's torch settings must not matter. Caches start empty only in a fresh process."""

import subprocess
import sys

PROGRAM = """
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch

image = np.add.outer(np.sin(np.arange(16.0)), np.arange(16.0) > 5) / 4 + 0.4
x = torch.tensor(image, dtype=torch.float32)[None, None]


def call_every_entry_point():
    import dmpcs

    class Mask(dmpcs.LinearOperator):
        input_shape, measurement_count = (1, 16, 16), 128

        def forward(self, images):
            return images.flatten(1)[:, ::2]

    spectral, hadamard = dmpcs.sense(x[0, 0], 0.3), dmpcs.sense(image, 0.3, operator="hadamard")
    operator = dmpcs.build_operator(spectral.operator)
    options = {"operator": "hadamard", "order": "zigzag", "noise": 0}
    imported = dmpcs.import_readings(hadamard.y, (16, 16), **options)
    results = [
        dmpcs.reconstruct(spectral, preset="fast"),
        dmpcs.reconstruct(replace(spectral, noise=None), steps=2),
        dmpcs.reconstruct(imported, steps=1),
        dmpcs.reconstruct(Mask()(x), "linear", operator=Mask(), noise=0),
    ]
    tensors = [operator.adjoint(operator(x)), dmpcs.Denoiser()(x, 0.1)]
    return [result.image for result in results] + [tensor.numpy() for tensor in tensors]


with ExitStack() as settings:
    settings.enter_context(torch.inference_mode())
    settings.enter_context(torch.autocast("cpu", torch.bfloat16))
    torch.set_default_dtype(torch.float64)
    first = call_every_entry_point()
    assert torch.is_inference_mode_enabled() and torch.is_autocast_enabled("cpu")
    assert torch.get_default_dtype() == torch.float64
    torch.set_default_dtype(torch.float32)
for actual, expected in zip(first, call_every_entry_point(), strict=True):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-6)

import dmpcs

inputs = x.clone().requires_grad_()
operator = dmpcs.build_operator(dmpcs.sense(image, 0.3, operator="hadamard").operator)
operator(dmpcs.Denoiser()(inputs, 0.1)).sum().backward()
assert inputs.grad.isfinite().all()
"""


def test_first_calls_under_modified_settings_match_later_calls():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
