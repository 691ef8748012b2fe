"""Batching and the absence of host synchronization, checked on the CPU."""

import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.batching import run_requests
from dmpcs.config import ReconstructionConfig
from dmpcs.scoring import ReconstructionRequest

CASES = [("spectral", "dmp"), ("spectral", "dun"), ("gaussian", "dmp"), ("gaussian", "amp")]


@pytest.mark.parametrize(
    ("operator", "method"), [*CASES, ("spectral", "linear"), ("dct", "dun"), ("dct", "tv")]
)
def test_batched_results_match_sequential_results(rgb_image, monkeypatch, operator, method):
    monkeypatch.setattr("dmpcs.runtime.devices.has_bfloat16", lambda device: False)
    images = [rgb_image[:32, :40], 0.1 * rgb_image[60:92, 50:90], np.ones((32, 40, 3))]
    requests = [
        ReconstructionRequest(dmpcs.sense(image, 0.3, noise=noise, operator=operator), image)
        for image, noise in zip([*images, rgb_image[:20, :20]], [0, 0.01, 0, 0], strict=True)
    ]
    monkeypatch.setattr("dmpcs.batching.get_max_batch_pixels", lambda device: 0)
    sequential = list(run_requests(requests, ReconstructionConfig(method, "fast"), "cpu"))
    monkeypatch.setattr("dmpcs.batching.get_max_batch_pixels", lambda device: 10**6)
    batched = list(run_requests(requests, ReconstructionConfig(method, "fast"), "cpu"))
    assert batched[0].seconds == batched[2].seconds != batched[3].seconds
    for expected, actual in zip(sequential, batched, strict=True):
        np.testing.assert_allclose(expected.image, actual.image, atol=3e-3)
    assert batched[1].psnr == pytest.approx(sequential[1].psnr, abs=0.01)
    assert batched[1].estimated_psnr == pytest.approx(sequential[1].estimated_psnr, abs=0.05)


@pytest.mark.parametrize(("operator", "method"), CASES)
def test_no_iteration_synchronizes_with_host(
    host_sync_counter, rgb_image, monkeypatch, operator, method
):
    monkeypatch.setattr(  # The FFT that a GPU uses; a CPU's goes through NumPy.
        "dmpcs.numerics.transforms._apply_fft",
        lambda name, x, length: getattr(torch.fft, name)(x, length, norm="ortho"),
    )
    measurement = dmpcs.sense(rgb_image[:40, :40], 0.3, noise=0.01, operator=operator)
    counts = []
    with host_sync_counter as counter:
        torch.ones(1).item()
        dmpcs.reconstruct(
            measurement, method, preset="fast", on_step=lambda *_: counts.append(counter.count)
        )
    assert 0 < counts[0] == counts[-1]
