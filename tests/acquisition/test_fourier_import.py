import numpy as np
import pytest

import dmpcs
from dmpcs.numerics.metrics import compute_psnr
from dmpcs.operators.fourier import compute_order_frequencies

SHAPE = 32, 32


@pytest.fixture(scope="module")
def image(gray_crop):
    return gray_crop[::2, ::2]


def list_frequencies(order="circular"):
    return compute_order_frequencies(order, SHAPE, 0)[:200]


def measure(image, phases=(0, 120, 240), frequencies=None, noise_std=0.0):
    """Return the values under (1 + cos) / 2, computed without the FFT."""
    frequencies = list_frequencies() if frequencies is None else frequencies
    angles = 2 * np.pi * frequencies @ np.indices(SHAPE).reshape(2, -1) / SHAPE[0]
    patterns = (1 + np.cos(angles[:, None] + np.radians(phases)[:, None])) / 2
    values = patterns.reshape(-1, 32 * 32) @ image.reshape(32 * 32, *image.shape[2:])
    return np.random.default_rng(0).normal(values, noise_std)


def import_fourier(values, shape=SHAPE, **options):
    return dmpcs.import_readings(values, shape, operator="fourier", **options)


def assert_matches_sensing(measurement, image, **options):
    expected = dmpcs.sense(image, operator="fourier", **options or {"order": list_frequencies()})
    np.testing.assert_allclose(measurement.y, expected.y, atol=1e-4)


@pytest.mark.parametrize(
    ("option", "phases"),
    [(3, (0, 120, 240)), ("4", (0, 90, 180, 270)), ("0,180,90,270", (0, 180, 90, 270))],
)
def test_phases_are_demodulated_as_a_stream_or_a_table(image, option, phases):
    values = measure(image, phases) + 7
    for layout in (values, values.reshape(-1, len(phases))):
        assert_matches_sensing(import_fourier(layout, phases=option), image)


def test_three_color_columns_are_not_taken_for_phases(rgb_image):
    image = rgb_image[::4, ::4]
    assert_matches_sensing(import_fourier(measure(image), phases=3), image)


def test_stated_noise_is_converted_to_that_of_the_coefficients(image):
    clean, noisy = (
        import_fourier(measure(image, noise_std=std), phases=3, noise=std, check=False)
        for std in (0, 0.1)
    )
    assert np.std(noisy.y - clean.y) == pytest.approx(0.1 * noisy.noise_scale, rel=0.1)


def test_listed_conjugates_are_averaged_and_rate_counts_real_numbers(image):
    frequencies = np.stack([list_frequencies(), -list_frequencies()], 1).reshape(-1, 2)
    values = measure(image, frequencies=frequencies)
    measurement = import_fourier(values, order=frequencies, phases=3, rate=0.25)
    assert_matches_sensing(measurement, image, rate=0.25)


def test_complex_coefficients_are_accepted_as_a_list_or_two_columns(image):
    values = np.fft.fft2(image)[*list_frequencies().T]
    for layout in (values, np.stack([values.real, values.imag], 1)):
        assert_matches_sensing(import_fourier(layout), image)


@pytest.mark.parametrize("shift", [np.fft.fftshift, np.asarray])
def test_k_space_is_accepted_as_a_grid_or_under_a_mask(image, shift):
    mask = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32)] * 2)) < 0.3
    spectrum = np.fft.fft2(image) * mask
    expected = np.fft.ifft2(spectrum).real
    spectrum, mask = shift(spectrum), shift(mask)
    for values, options in [(spectrum, {}), (spectrum[mask], {"mask": mask})]:
        measurement = import_fourier(values, None, **options)
        assert np.allclose(dmpcs.reconstruct(measurement, "inverse").image, expected, atol=1e-4)


@pytest.mark.parametrize("order", ["diamond", "spiral"])
def test_order_is_detected_unless_it_is_stated(image, order):
    values = measure(image, frequencies=list_frequencies(order), noise_std=0.1)
    assert import_fourier(values, phases=3).corrections == (f"detected --order {order}",)
    with pytest.raises(dmpcs.DmpcsError, match=f"use --order {order}"):
        import_fourier(values, phases=3, order="circular")


def test_drift_outlier_and_missing_value_are_corrected(image):
    values = measure(image, noise_std=0.05)
    faulty = values * np.linspace(1, 1.1, len(values))
    faulty[301], faulty[500] = 1.2 * faulty[301], np.nan
    measurements = [import_fourier(stream, phases=3, noise=0.05) for stream in (values, faulty)]
    clean, corrected = (compute_psnr(image, dmpcs.reconstruct(m).image) for m in measurements)
    assert measurements[0].corrections == ()
    assert measurements[1].operator.omitted == (199, 200, 331, 332)
    assert "gain drift of 10%" in measurements[1].corrections[-1]
    assert corrected > clean - 0.3


@pytest.mark.parametrize(("phases", "cycles"), [((0, 120, 240), 0.43), ((0, 90, 180, 270), 0.2)])
def test_mains_hum_is_removed(image, phases, cycles):
    values = measure(image, phases, noise_std=0.1)
    hum = 3 * np.sin(2 * np.pi * cycles * np.arange(len(values)))
    clean, corrected, uncorrected = (
        import_fourier(stream, phases=phases, check=check)
        for stream, check in [(values, True), (values + hum, True), (values + hum, False)]
    )
    assert corrected.corrections == (f"removed interference at {cycles} cycles per value",)
    assert np.std(corrected.y - clean.y) < 0.2 * np.std(uncorrected.y - clean.y)


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda y: np.r_[0, y], {"phases": 3}, "use --skip 1"),
        (lambda y: np.r_[np.zeros(3), y], {"phases": 3}, "use --skip 3"),
        (lambda y: np.r_[np.zeros(5), y], {"phases": 3}, "use --skip 5"),
        (lambda y: np.delete(y, 300), {"phases": 3}, "lost 1 .* near index (288|300)"),
        (lambda y: y, {"phases": 4}, "use --phases 3"),
        (lambda y: y, {}, "use --phases 3"),
        (lambda y: -y, {"phases": 3}, "use --invert"),
        (lambda y: y[:-1], {"phases": 3}, "multiple of 3 phases"),
        (lambda y: y, {"phases": 3, "order": [[0, 0]]}, "at most 1"),
        (lambda y: y, {"phases": 3, "rate": 0.9}, "the frequencies give 399"),
        (lambda y: y, {"phases": "0,180,360"}, "3 distinct phases"),
        (lambda y: y, {"phases": 3, "pairs": True}, "--pairs and --phases"),
        (lambda y: y + 0j, {"phases": 3}, "the values are complex"),
        (
            lambda y: np.r_[y[:3], np.random.default_rng(0).permutation(y[3:].reshape(-1, 3)).flat],
            {"phases": 3},
            "do not fit the frequencies",
        ),
    ],
)
def test_mismatch_is_rejected_with_its_cause(image, corrupt, options, message):
    with pytest.raises(dmpcs.DmpcsError, match=message):
        import_fourier(corrupt(measure(image, noise_std=0.1)), **options)


def test_scan_keeps_its_gradient_and_bright_pixels(image):
    mask = np.random.default_rng(0).random(SHAPE) < 0.4
    scan = image + np.linspace(1, 3, 32)[:, None]
    scan[tuple(np.argwhere(mask)[200])] = 9
    for values, options in [(np.where(mask, scan, np.nan), {}), (scan[mask], {"mask": mask})]:
        measurement = dmpcs.import_readings(values, operator="mask", **options)
        assert np.allclose(dmpcs.reconstruct(measurement, "inverse").image, scan * mask, atol=1e-4)
