from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from skimage import data, transform

import dmpcs
from dmpcs.numerics.metrics import compute_psnr

SIZE = 32


@pytest.fixture(scope="module")
def scenes():
    images = data.camera(), data.coins(), data.text()
    return np.dstack([transform.resize(image, (SIZE, SIZE)) for image in images])


@pytest.fixture(scope="module")
def cube(scenes):
    centers = np.array([[0.1], [0.5], [0.9]])
    return scenes @ np.exp(-(((np.linspace(0, 1, 24) - centers) / 0.4) ** 2)) / 1.5


def sense_stack(stack, noise, rate=0.5, **options):
    return dmpcs.sense(stack, rate, 0, noise, **{"operator": "hadamard"} | options)


def reconstruct_image(measurement):
    return dmpcs.reconstruct(measurement, preset="fast").image


def reconstruct_channel(measurement, index):
    y = measurement.y.reshape(measurement.shape[2], -1)[index]
    spec = structs.replace(measurement.operator, channels=1)
    return reconstruct_image(replace(measurement, y=y, operator=spec, channel_type="gray"))


def scale_channels(measurement, gains):
    return replace(measurement, y=(measurement.y.reshape(len(gains), -1).T * gains).T.ravel())


def test_joint_psnr_exceeds_band_by_band(cube):
    measurement = sense_stack(cube, 0.05)
    joint = reconstruct_image(measurement)
    for band in (0, 12):
        separate_psnr = compute_psnr(reconstruct_channel(measurement, band), cube[..., band])
        assert compute_psnr(joint[..., band], cube[..., band]) > separate_psnr + 1.5


@pytest.mark.parametrize(("step", "noise", "stated_noise"), [(8, 0, 0), (1, 0.03, None)])
def test_result_is_invariant_to_channel_gains(cube, step, noise, stated_noise):
    measurement = replace(
        sense_stack(cube[..., ::step], noise, channels="bands"), noise=stated_noise
    )
    gains = np.resize([1, 0.001, 0.1], measurement.shape[2])
    scaled = reconstruct_image(scale_channels(measurement, gains)) / gains
    assert compute_psnr(scaled, reconstruct_image(measurement)) > 50


def test_noise_estimate_follows_photon_counts(cube):
    photons = cube * np.geomspace(100, 10_000, cube.shape[2])
    measurement = sense_stack(photons, 0)
    expected_std = np.sqrt(photons.mean((0, 1)))  # Each +-1 pattern counts every pixel's photons.
    noise = np.random.default_rng(0).normal(size=(len(expected_std), SIZE**2 // 2))
    y = measurement.y + (noise * expected_std[:, None]).ravel()
    result = dmpcs.reconstruct(replace(measurement, y=y, noise=None), "linear")
    np.testing.assert_allclose(result.channel_noise, expected_std, rtol=0.25)


def test_unrelated_band_is_not_taken_for_noise(cube):
    stack = cube.copy()
    stack[..., 5] = transform.resize(data.horse().astype(float), (SIZE, SIZE))
    measurement = replace(sense_stack(stack, 0.005), noise=None)
    joint = reconstruct_image(measurement)[..., 5]
    separate_psnr = compute_psnr(reconstruct_channel(measurement, 5), stack[..., 5])
    assert compute_psnr(joint, stack[..., 5]) > separate_psnr - 0.3


@pytest.mark.parametrize("stated_noise", [0.05, None])
def test_narrow_line_in_small_region_is_recovered(cube, stated_noise):
    stack = cube.copy()
    stack[20:23, 8:11, 10] += 0.2
    with_line, without_line = (
        reconstruct_image(replace(sense_stack(x, 0.05), noise=stated_noise)) for x in (stack, cube)
    )
    spectrum = (with_line - without_line)[20:23, 8:11].mean((0, 1))
    assert spectrum[10] > 0.1
    assert np.abs(np.delete(spectrum, 10)).max() < 0.025


def test_noiseless_stack_matches_its_measurements(cube):
    stack = np.dstack([cube, np.zeros((SIZE, SIZE)), np.full((SIZE, SIZE), 0.5)])
    measurement = sense_stack(stack, 0)
    remeasured = sense_stack(reconstruct_image(measurement), 0)
    np.testing.assert_allclose(remeasured.y, measurement.y, atol=1e-3)


@pytest.mark.parametrize("channels", ["bands", "frames"])
@pytest.mark.parametrize(
    "options", [{}, {"operator": "gaussian"}, {"operator": "gaussian", "block": 16}]
)
def test_psnr_exceeds_linear_for_each_operator_capability(cube, channels, options):
    stack = cube[:31, :29, :8]
    measurement = dmpcs.sense(stack, 0.3, 0, 0.02, channels=channels, **options)
    measurement = replace(measurement, noise=None)
    linear = dmpcs.reconstruct(measurement, "linear").image
    assert compute_psnr(reconstruct_image(measurement), stack) > compute_psnr(linear, stack)


@pytest.mark.parametrize("channels", ["bands", "frames"])
@pytest.mark.parametrize("shape", [(1, 1, 2), (2, 5, 2), (4, 4, 40)])
@pytest.mark.parametrize("level", [0, 0.5])
def test_small_constant_stack_is_recovered(channels, shape, level):
    measurement = dmpcs.sense(np.full(shape, float(level)), 0.5, channels=channels)
    image = reconstruct_image(replace(measurement, noise=None))
    np.testing.assert_allclose(image, np.full(shape, level), atol=1e-4)


def test_moving_object_leaves_no_ghost_and_background_is_averaged(scenes):
    background = scenes[..., :1].repeat(8, 2) / 2
    video = background.copy()
    for index in range(8):
        video[4:10, 3 * index : 3 * index + 6, index] += 0.5
    measurement = sense_stack(video, 0.1, channels="frames")
    joint, separate = reconstruct_image(measurement)[..., 1], reconstruct_channel(measurement, 1)
    assert (
        compute_psnr(joint[16:], video[16:, :, 1])
        > compute_psnr(separate[16:], video[16:, :, 1]) + 2
    )
    change = joint - background[..., 1]
    assert change[5:9, 4:8].mean() > 0.45
    assert abs(change[5:9, 12:24].mean()) < 0.02  # Where the square is in later frames.


@pytest.mark.parametrize("noise", [1e-9, 1e-3])
def test_unrelated_frames_are_not_mixed(scenes, noise):
    measurement = sense_stack(scenes, noise, channels="frames")
    joint, separate = reconstruct_image(measurement)[..., 1], reconstruct_channel(measurement, 1)
    assert compute_psnr(joint, scenes[..., 1]) > compute_psnr(separate, scenes[..., 1]) - 0.05


def test_faint_wide_change_in_one_frame_is_preserved(scenes):
    static = scenes[..., :1].repeat(8, 2)
    video = static.copy()
    video[8:24, 8:24, 3] += 0.04
    changed, unchanged = (
        reconstruct_image(sense_stack(x, 0.05, channels="frames")) for x in (video, static)
    )
    change = (changed - unchanged)[10:22, 10:22].mean((0, 1))
    assert change[3] > 0.028
    assert np.abs(np.delete(change, 3)).max() < 0.008
