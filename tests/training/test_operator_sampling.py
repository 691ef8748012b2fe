from collections import Counter

import numpy as np
import pytest
import torch

from dmpcs.training.losses import compute_general_loss
from dmpcs.training.network_tasks import factorize_spec
from dmpcs.training.operator_sampling import sample_operator_spec


def get_family(spec):
    is_speckle = spec.kind == "matrix" and spec.patterns.dtype == np.float32
    return "speckle" if is_speckle else spec.kind


@pytest.fixture(scope="module")
def sampled_specs():
    torch.manual_seed(0)
    return [sample_operator_spec(32) for _ in range(100)]


def test_operator_distribution_includes_fourier_and_speckle(sampled_specs):
    counts = Counter(map(get_family, sampled_specs))
    assert 12 <= counts["fourier"] <= 30
    assert 1 <= counts["speckle"] <= 12


def test_speckle_has_unit_contrast_and_correlated_pixels(sampled_specs):
    spec = next(spec for spec in sampled_specs if get_family(spec) == "speckle")
    patterns = spec.patterns.reshape(-1, *spec.pattern_shape)
    assert patterns.std() / patterns.mean() == pytest.approx(1, abs=0.1)
    assert np.corrcoef(patterns[..., 1:].ravel(), patterns[..., :-1].ravel())[0, 1] > 0.1


@pytest.mark.parametrize(
    "family", ["gaussian", "matrix", "speckle", "hadamard", "hadamard-listed", "dct", "fourier"]
)
def test_every_operator_family_gives_finite_gradient_without_host_synchronization(
    sampled_specs, build_training_task, build_sampler, host_sync_counter, family
):
    spec = next(spec for spec in sampled_specs if get_family(spec) == family)
    network, gram = build_training_task("general").model, factorize_spec(spec, torch.device("cpu"))
    crops = build_sampler().sample_batch(4, 32)[0]
    with torch.no_grad():  # Fills the caches.
        compute_general_loss(network, crops, gram, 0)
    with host_sync_counter:
        compute_general_loss(network, crops, gram, 1).backward()
    assert host_sync_counter.count == 0
    assert 0 < network.denoiser.network.head.weight.grad.norm() < torch.inf
