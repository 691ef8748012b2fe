import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dmpcs
from dmpcs.numerics.metrics import MAX_PSNR, compute_ssim

LINEAR = "--dataset set11 --rate 10% --method linear"


@pytest.fixture
def run_bench(run_cli, working_directory, rgb_image, monkeypatch):
    """Replace set11 by two images; return a function that returns the table and the JSON."""
    Path("set11").mkdir()
    shutil.copy("img.png", "set11/gray.v1.png")
    Image.fromarray(np.rint(255 * rgb_image[:40, 30:80]).astype(np.uint8)).save("set11/rgb.png")
    monkeypatch.setenv("DMPCS_DATA", str(working_directory))

    def run_bench(options):
        table = run_cli(f"bench --json out.json --force {options}")
        return table, json.loads(Path("out.json").read_text())

    return run_bench


def list_png_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*.png"))


def test_rows_are_means_over_luma_images(run_bench):
    table, report = run_bench("--dataset set11 --rates 0.1,25% --method dmp,linear --csv out.csv")
    rows = report["rows"]
    assert [(row["rate"], row["method"]) for row in rows] == [
        (rate, method) for rate in (0.1, 0.25) for method in ("dmp", "linear")
    ]
    luma = np.asarray(Image.open("set11/rgb.png").convert("L"))
    expected = dmpcs.reconstruct(dmpcs.sense(luma, 0.1), reference=luma)
    gray, rgb = rows[0]["pictures"]
    assert (rgb["name"], rgb["psnr"]) == ("rgb.png", pytest.approx(expected.psnr, abs=0.01))
    assert rows[0]["psnr"] == pytest.approx((gray["psnr"] + rgb["psnr"]) / 2)
    assert f"{rows[0]['psnr']:.2f}" in table
    lines = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [float(line["ssim"]) for line in lines] == [row["ssim"] for row in rows]


def test_studio_scale_adds_1_32_db_and_has_separate_published_rows(run_bench):
    full_table, full = run_bench("--dataset set11 --rates 0.1")
    studio_table, studio = run_bench("--dataset set11 --rates 0.1 --protocol studio")
    assert studio["rows"][0]["psnr"] - full["rows"][0]["psnr"] == pytest.approx(1.32, abs=0.1)
    assert ("31.90" in full_table, "33.22" in full_table) == (True, False)
    assert ("31.90" in studio_table, "33.22" in studio_table) == (False, True)
    assert "Not comparable" in full_table


@pytest.mark.parametrize("option", ["--color", "--colour"])
def test_custom_dataset_has_no_published_rows(run_bench, option):
    Path("set11").rename("[red]custom")
    table, report = run_bench(f"--dataset [red]custom --rates 0.1 --method linear {option}")
    assert "[red]custom" in table
    assert (report["published"], report["colour"]) == ([], True)


def test_bsd68_has_published_rows_for_noiseless_luma_on_full_scale(run_bench):
    Path("set11").rename("bsd68")
    options = "--dataset bsd68 --method linear --rate 0.1 --rate 0.2"
    table, report = run_bench(options)
    assert [row["rate"] for row in report["rows"]] == [0.1, 0.2]
    assert report["published"] == [{"rate": 0.1, "method": "ProxUnroll", "psnr": 29.43}]
    assert "68 images" in table
    for option in ("--color", "--noise 0.01", "--protocol studio"):
        assert run_bench(f"{options} {option}")[1]["published"] == []


@pytest.mark.parametrize(
    "options", ["", "--color --ssim gaussian", "--protocol studio --noise 0.1"]
)
def test_saved_images_and_measurements_reproduce_metrics(run_bench, run_cli, options):
    run_bench(f"{LINEAR} {options} --save-images a/images --format npy --save-measurements y")
    run_cli("reconstruct y --method linear --format npy -o rerun")
    _, report = run_bench(f"{LINEAR} {options} --compare linear=a/images --compare rerun=rerun")
    expected, *external_rows = report["rows"]
    assert [row["method"] for row in external_rows] == ["linear", "rerun"]
    for row in external_rows:
        assert (row["external"], row["seconds"], row["true_rate"]) == (True, None, None)
        assert row["psnr"] == pytest.approx(expected["psnr"], abs=1e-3)
        assert row["ssim"] == pytest.approx(expected["ssim"], abs=1e-4)


def test_gaussian_ssim_applies_to_rows(run_bench):
    _, report = run_bench(f"{LINEAR} --ssim gaussian --save-images images --format npy")
    reference = np.asarray(Image.open("img.png")) / 255
    expected = compute_ssim(np.load("images/0.1/gray.v1.npy"), reference, "gaussian")
    assert report["rows"][0]["pictures"][0]["ssim"] == pytest.approx(expected)
    assert report["ssim_window"] == "gaussian"


def test_saved_images_have_directory_per_method_and_keep_subdirectories(run_bench):
    Path("set11/nested").mkdir()
    Path("set11/rgb.png").rename("set11/nested/rgb.png")
    run_bench(
        "--dataset set11 --rate 0.1 --method auto,linear --preset fast,balanced --save-images out"
    )
    assert list_png_files("out") == [
        f"{method}/0.1/{name}"
        for method in ("auto-balanced", "auto-fast", "linear")
        for name in ("gray.v1.png", "nested/rgb.png")
    ]


@pytest.mark.parametrize("rate_directory", ["0.1", "0.10", "10%"])
def test_compare_converts_to_luma_and_accepts_any_format(run_bench, rate_directory):
    directory = shutil.copytree("set11", Path("copy", rate_directory))
    (directory / "gray.v1.png").unlink()
    Image.open("img.png").convert("RGB").save(directory / "gray.v1.BMP")
    table, report = run_bench(f"{LINEAR} --compare [b]copy=copy")
    assert report["rows"][1]["psnr"] == MAX_PSNR
    assert "[b]copy" in table


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "copy/0.1/rgb.*, found none"),
        ({"rgb.npy": np.zeros((50, 40))}, "is 40x50"),
        ({"rgb.npy": np.full((40, 50), 128.0)}, "ranges from 128"),
        ({"rgb.npy": np.zeros((40, 50)), "rgb.NPY": np.zeros((40, 50))}, "rgb.NPY and"),
    ],
)
def test_invalid_compared_file_is_rejected(run_bench, run_cli_expecting_error, files, message):
    directory = shutil.copytree("set11", Path("copy/0.1"), ignore=shutil.ignore_patterns("rgb.*"))
    for name, pixels in files.items():
        with (directory / name).open("wb") as file:
            np.save(file, pixels)
    command = f"bench {LINEAR} --compare other=copy --save-measurements y"
    assert message in run_cli_expecting_error(command)
    assert not Path("y").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--compare copy", "expected NAME=DIR"),
        ("--compare a=copy --compare a=copy", "twice"),
        ("--compare a=set11/results", "outside the dataset"),
        ("--save-images set11/results", "outside the dataset"),
        ("--save-images copy --save-measurements y", "already exists"),
        ("--save-images copy --compare a=copy --force", "is an input"),
        ("--save-images img.png", "img.png"),
        ("--format npy", "requires --save-images"),
    ],
)
def test_invalid_directory_is_rejected(run_bench, run_cli_expecting_error, options, message):
    shutil.copytree("set11", "copy/0.1")
    assert message in run_cli_expecting_error(f"bench {LINEAR} {options}")


def test_duplicate_stems_are_rejected_when_saving(run_bench, run_cli_expecting_error):
    Image.open("img.png").save("set11/rgb.bmp")
    assert "distinct stems" in run_cli_expecting_error(f"bench {LINEAR} --save-measurements y")
