from dataclasses import replace

import pytest

import dmpcs


@pytest.mark.parametrize(("rate", "noise"), [(0.1, 0.15), (0.25, 0.05), (1, 0.05)])
def test_unknown_noise_is_estimated_and_psnr_drop_is_below_0_15_db(
    gray_image, working_directory, rate, noise
):
    image = gray_image[:160, 40:200]
    known = dmpcs.sense(image, rate, noise=noise)
    replace(known, noise=None).save("y.npz")
    estimated = dmpcs.reconstruct("y.npz", reference=image)
    assert estimated.noise == pytest.approx(noise, rel=0.3)
    assert estimated.psnr > dmpcs.reconstruct(known, reference=image).psnr - 0.15


@pytest.mark.parametrize("method", ["dmp", "dun", "linear"])
def test_noiseless_psnr_drop_is_below_0_15_db_if_noise_is_unknown(gray_image, method):
    image = gray_image[:160, 40:200]
    known = dmpcs.sense(image)
    stated, estimated = (
        dmpcs.reconstruct(measurement, method, reference=image).psnr
        for measurement in (known, replace(known, noise=None))
    )
    assert estimated > stated - 0.15
