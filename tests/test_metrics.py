import numpy as np
import pytest
from scipy.signal import convolve2d
from skimage.metrics import structural_similarity

from dmpcs.numerics.metrics import MAX_PSNR, compute_psnr, compute_ssim


def test_psnr_clips_but_does_not_round():
    assert compute_psnr(np.full((4, 4), 0.501), np.full((4, 4), 0.5)) == pytest.approx(60)
    assert compute_psnr(np.full((4, 4), 3.0), np.full((4, 4), 0.9)) == pytest.approx(20)


def test_psnr_of_exact_match_is_finite_outside_unit_range(gray_crop):
    assert compute_psnr(gray_crop, gray_crop) == MAX_PSNR
    assert compute_psnr(gray_crop * 9 - 2, gray_crop * 9 - 2) == MAX_PSNR


def test_uniform_ssim_equals_scikit_image_default(gray_crop):
    flipped = gray_crop[::-1]
    expected = structural_similarity(flipped * 255, gray_crop * 255, data_range=255)
    assert compute_ssim(flipped, gray_crop) == pytest.approx(expected)


def test_gaussian_ssim_equals_definition_of_wang_et_al(gray_crop):
    x, y = gray_crop, np.roll(gray_crop, 1, 0)
    taps = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    kernel = np.outer(taps, taps) / taps.sum() ** 2
    mean_x, mean_y, mean_squares, mean_xy = (
        convolve2d(array, kernel, "valid") for array in (x, y, x**2 + y**2, x * y)
    )
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (mean_xy - product) + 0.03**2) / (mean_squares - squares + 0.03**2)
    assert compute_ssim(x, y, "gaussian") == pytest.approx(np.mean(luminance * structure))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("window", ["uniform", "gaussian"])
@pytest.mark.parametrize("row_count", [1, 2, 4, 6, 10])
def test_ssim_accepts_images_smaller_than_window(gray_crop, row_count, window):
    image = gray_crop[:row_count]
    assert compute_ssim(image / 2, image, window) < compute_ssim(image, image, window) == 1
