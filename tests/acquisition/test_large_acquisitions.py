import re

import numpy as np
import pytest
import torch

import dmpcs
from dmpcs.acquisition import binning, covariance, search
from dmpcs.operator_factory import OperatorConfig


@pytest.mark.parametrize(("kind", "rate"), [("hadamard", 0.5), ("gaussian", 0.1)])
def test_binned_operator_measures_an_image_that_is_constant_on_bins(monkeypatch, kind, rate):
    for name in ("MAX_WALSH_PIXEL_COUNT", "_MAX_DENSE_ENTRY_COUNT", "_MIN_DENSE_PIXEL_LIMIT"):
        monkeypatch.setattr(binning, name, 128)
    operator = OperatorConfig(kind).build_spec_for_rate((16, 32), rate).build_channel_operator()
    image = torch.rand(1, 1, 8, 16, generator=torch.Generator().manual_seed(0))
    if kind == "hadamard":  # It is orthonormal on the binned image.
        actual = 2 * binning.BinnedWalshOperator(operator)(image)
    else:
        actual = binning.bin_dense_operator(operator)[0](image)
    np.testing.assert_allclose(actual, operator(torch.kron(image, torch.ones(2, 2))), atol=1e-5)


def test_faults_beyond_the_prefix_and_the_binned_image_are_found(monkeypatch, gray_crop, add_noise):
    monkeypatch.setattr(search, "_PREFIX_LENGTH", 500)
    for module in (binning, covariance):
        monkeypatch.setattr(module, "MAX_WALSH_PIXEL_COUNT", 32 * 32)
    y = add_noise(dmpcs.sense(gray_crop, 0.4, operator="hadamard", order="shells").y)
    with pytest.raises(dmpcs.DmpcsError, match="lost") as error:
        dmpcs.import_readings(np.delete(y, 700), (64, 64), operator="hadamard")
    assert abs(int(re.search(r"index (\d+)", str(error.value))[1]) - 700) <= 10
    y[1500] += 0.1 * y[0]
    assert dmpcs.import_readings(y, (64, 64), operator="hadamard").corrections == (
        "detected --order shells",
        "omitted 1 outlier at index 1500",
    )
