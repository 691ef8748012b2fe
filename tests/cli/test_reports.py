import re
import shutil
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from dmpcs.benchmark.scores import ImageMetrics, ScoredImage, aggregate_metrics
from dmpcs.reports import gallery
from dmpcs.reports.charts import Chart, Series, render_svg
from dmpcs.reports.html import find_zoom_window
from dmpcs.reports.published_results import PublishedResult
from dmpcs.reports.summary import BenchmarkSummary, build_table_rows

NAME = "<b>&[red]=1.png"


def decode_images(html):
    return [Image.open(BytesIO(b64decode(data))) for data in re.findall(r'base64,([^"]+)', html)]


def test_image_report_is_self_contained_and_escapes_file_name(run_cli):
    shutil.move("img.png", NAME)
    run_cli(f"reconstruct {NAME} --rate 0.1 -o out.png --report report.html")
    html = Path("report.html").read_text(encoding="utf-8")
    assert "<h1>&lt;b&gt;&amp;[red]=1.png" in html
    assert "http" not in html
    images = decode_images(html)
    assert [image.size for image in images] == [(64, 64), (16, 16)] * 4
    np.testing.assert_array_equal(images[0], Image.open(NAME))
    np.testing.assert_array_equal(images[4], Image.open("out.png"))
    assert html.count("<svg") == 2
    assert html.count(">Predicted</text>") == html.count(">Measured</text>") == 1


@pytest.mark.parametrize("shape", [(1, 1), (8, 8, 3)])
def test_image_report_renders_without_reference_or_steps(run_cli, shape):
    np.save("x.npy", np.random.default_rng(0).random(shape))
    run_cli("sense x.npy --rate 1")
    run_cli("reconstruct y.npz --method tv --report report.html")
    assert Path("report.html").read_text(encoding="utf-8").count("<img") == 4


@pytest.fixture
def benchmark_files(run_cli):
    """Benchmark two presets, `linear` and an exact external method; return the reports' text."""
    for directory in ("set11", "exact/0.1", "exact/0.3"):
        Path(directory).mkdir(parents=True)
        shutil.copy("img.png", f"{directory}/{NAME}")
    run_cli(
        "bench --dataset ./set11 --method auto,linear --preset fast,balanced --rates 0.1,0.3"
        " --compare [My_Net]|&<i>=exact --markdown t.md --latex t.tex --report t.html"
    )
    return [Path(f"t.{suffix}").read_text(encoding="utf-8") for suffix in ("md", "tex", "html")]


def test_every_benchmark_report_lists_every_method(benchmark_files):
    markdown, latex, html = benchmark_files
    table = [line[2:-2].split(" | ") for line in markdown.splitlines()]
    assert table[0] == ["Method", "10% PSNR", "10% SSIM", "30% PSNR", "30% SSIM"]
    assert [row[0] for row in table[2:5]] == [
        "dmpcs dun fast",
        "dmpcs dmp balanced",
        "dmpcs linear",
    ]
    assert float(table[3][1]) > float(table[4][1])
    assert table[5] == [r"\[My\_Net\]\|\&\<i\>", *["**200.00**", "**1.0000**"] * 2]
    assert ["IDM", "32.92", "", "", ""] in table

    lines = latex.splitlines()
    assert lines[2] == r" & \multicolumn{2}{c}{10\%} & \multicolumn{2}{c}{30\%} \\"
    assert lines[5] == " & ".join(table[2]) + r" \\"
    label = r"{[}My\_Net]\textbar{}\&\textless{}i\textgreater{}"
    assert lines[8] == label + r" & \textbf{200.00} & \textbf{1.0000}" * 2 + r" \\"

    assert all("Not comparable" in text for text in benchmark_files)
    assert "<i>" not in html
    assert "http" not in html
    assert html.count("<td>&lt;b&gt;&amp;[red]=1.png") == 8
    assert html.count("<svg") == html.count("[My_Net]|&amp;&lt;i&gt;</text>") + 1 == 3
    assert html.count("[My_Net]|&amp;&lt;i&gt; (time unknown)</text>") == 1
    zooms = decode_images(html)[1::2]
    assert [zoom.size for zoom in zooms] == [(16, 16)] * 10
    is_exact = [np.array_equal(zoom, zooms[0]) for zoom in zooms]
    assert is_exact == [True, False, False, False, True] * 2


@pytest.mark.parametrize(
    ("warning", "expected"), [(None, [False, False, True]), ("Not comparable", [True, True, False])]
)
def test_best_value_includes_ties_and_comparable_published_results(warning, expected):
    rows = aggregate_metrics(
        ImageMetrics(name="a", rate=0.1, method=method, external=True, psnr=psnr, ssim=ssim)
        for method, psnr, ssim in [("IDM", 9.501, 0.5), ("other", 9.499, 0.6)]
    )
    summary = BenchmarkSummary("", rows, [PublishedResult(0.1, "IDM", 30)], warning)
    labels, cells = zip(*build_table_rows(summary), strict=True)
    assert labels == ("IDM", "other", "IDM (published)")
    assert [psnr.is_best for psnr, _ in cells] == expected
    assert [ssim.is_best for _, ssim in cells] == [False, True, False]


def test_gallery_size_is_bounded_for_incompressible_images():
    names = gallery.select_gallery_images([f"{index:04}.png" for index in range(1000)], 5, 3)
    assert len(names) == 12
    assert {"0000.png", "0999.png"} < names
    noise = np.random.default_rng(0).random((256, 256, 3))
    metrics = ImageMetrics(name="", rate=0.1, method="tv", psnr=1, ssim=0)
    reference, result = gallery.build_panels(ScoredImage(metrics, noise, noise))
    rows = gallery.arrange_panels(
        replace(panel, metrics=replace(metrics, name=str(index)))
        for index in range(128)
        for panel in (result, reference)
    )
    byte_count = sum(len(panel.overview + panel.zoom) for row in rows for panel in row)
    assert 0.9 * gallery.MAX_GALLERY_BYTES < byte_count <= gallery.MAX_GALLERY_BYTES
    assert all([panel.is_reference for panel in row] == [True, False] for row in rows)


@pytest.mark.filterwarnings("error")
def test_chart_labels_are_literal_text():
    label = "<b>$x^$ \N{CJK UNIFIED IDEOGRAPH-6CD5}"
    svg = render_svg(Chart("", "x", "y", [Series(label, [(1, 2)])], logarithmic_x=True))
    assert label in ElementTree.fromstring(str(svg).replace("xlink:", "")).itertext()


def test_zoom_window_has_maximum_energy():
    generator = np.random.default_rng(0)
    for shape in generator.integers(1, 40, (30, 2)):
        difference = generator.normal(size=shape)
        window = difference[find_zoom_window(difference, 7)]
        assert window.shape == tuple((shape // 4).clip(1, 7))
        energies = sliding_window_view(difference**2, window.shape).sum((2, 3))
        assert np.sum(window**2) == pytest.approx(energies.max())
