import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dmpcs.cli.options import parse_rate
from dmpcs.io.weights import read_weights
from dmpcs.models.registry import BUNDLED_WEIGHTS
from dmpcs.numerics.metrics import compute_psnr

GRAY_WEIGHTS, CHROMA_WEIGHTS = BUNDLED_WEIGHTS["gray"], BUNDLED_WEIGHTS["color"]


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def read_report(name):
    return json.loads(Path(name).read_text())


def test_sense_then_reconstruct_without_reference_image(working_directory, gray_crop):
    run_python("-m", "dmpcs", "sense", "img.png", "--rate", "0.1")
    Path("img.png").unlink()
    assert not run_python("-m", "dmpcs", "reconstruct", "y.npz").stderr
    assert compute_psnr(np.asarray(Image.open("y.recon.png")) / 255, gray_crop) > 22
    report = read_report("y.recon.json")
    assert {"operator", "method", "weights", "device", "seconds", "steps"} <= set(report)
    assert report["rate"] == 410 / 4096
    assert "psnr" not in report


def test_help_imports_neither_torch_nor_numpy():
    imports = run_python("-X", "importtime", "-m", "dmpcs", "--help")
    assert "reconstruct" in imports.stdout
    assert not {"torch", "numpy"} & set(imports.stderr.split())


@pytest.mark.parametrize("command", ["", "sense", "train prior"])
def test_short_help_option_matches_long_option(run_cli, command):
    assert "Usage: dmpcs" in run_cli(f"{command} -h") == run_cli(f"{command} --help")


@pytest.mark.parametrize(("text", "expected"), [("10%", 0.1), ("0.7 %", 0.007), ("1e-2", 0.01)])
def test_rate_is_parsed_as_fraction_or_percentage(text, expected):
    assert parse_rate(text) == expected


def test_best_preset_does_not_import_torch_compiler(working_directory):
    command = (
        "-m",
        "dmpcs",
        "reconstruct",
        "img.png",
        "--rate",
        "0.1",
        "--preset",
        "best",
        "--steps",
        "12",
    )
    imports = set(run_python("-X", "importtime", *command).stderr.split())
    assert "dmpcs.numerics.muon" in imports
    assert "torch._dynamo" not in imports


def test_reconstruct_with_rate_matches_sense_then_reconstruct(run_cli, gray_crop):
    run_cli("reconstruct img.png --rate 0.2 --seed 3 --steps 4")
    run_cli("sense img.png --rate 0.2 --seed 3")
    assert "PSNR" in run_cli("reconstruct y.npz --steps 4 --reference img.png -o out.v1.npy")
    combined, separate = read_report("img.recon.json"), read_report("out.v1.json")
    assert combined["psnr"] == separate["psnr"] == compute_psnr(np.load("out.v1.npy"), gray_crop)
    assert len(separate["steps"]) == 4


def test_preset_applies_to_reconstruct_and_bench(run_cli):
    run_cli("bench --dataset . --rates 0.1 --preset fast --json bench.json")
    run_cli("reconstruct img.png --rate 0.1 --preset fast")
    report = read_report("img.recon.json")
    assert (report["preset"], len(report["steps"])) == ("fast", 4)
    assert read_report("bench.json")["rows"][0]["psnr"] == pytest.approx(report["psnr"])


def test_16_bit_image_round_trips_at_rate_one(run_cli):
    pixels = np.random.default_rng(0).integers(0, 65536, (20, 30), dtype=np.uint16)
    Image.fromarray(pixels).save("pixels.png")
    run_cli("reconstruct pixels.png --rate 1")
    np.testing.assert_array_equal(Image.open("pixels.recon.png"), pixels)


@pytest.mark.parametrize(("gain", "offset"), [(255, 0), (2, -1.5)])
def test_out_of_range_image_is_rejected_for_integer_formats(
    run_cli, run_cli_expecting_error, gray_crop, gain, offset
):
    np.save("units.npy", gain * gray_crop + offset)
    assert "ends in .npy" in run_cli_expecting_error("reconstruct units.npy --rate 1")
    run_cli("reconstruct units.npy --rate 1 -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), gain * gray_crop + offset, atol=1e-3)


def test_default_output_is_in_input_directory(run_cli):
    Path("sub").mkdir()
    run_cli("sense img.png --rate 0.1 -o sub/a.b.npz")
    run_cli("reconstruct sub/a.b.npz --method linear")
    assert Path("sub/a.b.recon.png").exists()
    assert read_report("sub/a.b.recon.json")["weights"] is None


def test_overwriting_requires_force(run_cli, run_cli_expecting_error):
    Path("img.recon.json").write_text("custom")
    assert "img.recon.json already exists" in run_cli_expecting_error(
        "reconstruct img.png --rate 0.1"
    )
    run_cli("reconstruct img.png --rate 0.1 --force")
    assert read_report("img.recon.json")["method"] == "dmp"


def test_info_describes_measurement_and_weights_files(run_cli):
    run_cli("sense img.png --rate 0.25 --noise 0.01")
    assert {"measurements: 1024", "noise: 0.01"} <= set(run_cli("info y.npz").splitlines())
    assert read_weights(GRAY_WEIGHTS).checksum in run_cli(f"info {GRAY_WEIGHTS}")


def test_demo_reconstructs_sample_image(run_cli, run_cli_expecting_error):
    run_cli("demo")
    assert Image.open("demo.recon.png").size == (512, 512)
    assert read_report("demo.recon.json")["psnr"] > 30
    assert "already exists" in run_cli_expecting_error("demo")


def test_fine_tuned_weights_are_used_for_reconstruction(run_cli):
    stdout = run_cli("train prior --data . --minutes 0.005 --init shipped -o custom.safetensors")
    assert stdout.count("validation PSNR") == 2
    fine_tuned = read_weights(Path("custom.safetensors"))
    assert (
        fine_tuned.recipe["started_from"]
        == read_weights(GRAY_WEIGHTS).checksum
        != fine_tuned.checksum
    )
    run_cli("reconstruct img.png --rate 0.1 --weights custom.safetensors")
    assert read_report("img.recon.json")["weights_sha256"] == fine_tuned.checksum
    assert read_report("img.recon.json")["psnr"] > 22


def test_train_prior_records_widths_and_batch_size(run_cli):
    run_cli("train prior --data . --steps 1 --widths 8,12,16 --batch 4 -o custom")
    weights = read_weights(Path("custom"))
    assert (weights.model.config.widths, weights.recipe["batch"]) == ((8, 12, 16), 4)


@pytest.mark.parametrize("frozen", [True, False])
def test_trained_unfolded_network_is_used_for_reconstruction(run_cli, frozen):
    run_cli(f"train unfolded --data . --steps 2 --updates 2 -o custom {'--freeze-prior' * frozen}")
    network, prior = read_weights(Path("custom")).model, read_weights(GRAY_WEIGHTS).model
    assert all(map(torch.equal, network.denoiser.parameters(), prior.parameters())) == frozen
    assert network.coefficients.any()
    run_cli("reconstruct img.png --rate 0.1 --weights custom")
    report = read_report("img.recon.json")
    assert (report["method"], report["weights"], len(report["steps"])) == ("dun", "custom", 3)
    assert report["psnr"] > 22


@pytest.mark.parametrize("options", ["--any-matrix", "--matrix m.npy --block 8"])
def test_trained_general_network_is_used_for_reconstruction(run_cli, options):
    np.save("m.npy", np.random.default_rng(0).random((24, 8, 8)) < 0.5)
    Path("images").mkdir()
    Path("img.png").rename("images/img.png")
    run_cli(f"train unfolded --data images --updates 2 --crop-size 32 -o custom {options}")
    run_cli("reconstruct images/img.png --matrix m.npy --block 8 --weights custom -o out.png")
    assert read_report("out.json")["weights_sha256"] == read_weights(Path("custom")).checksum
    assert read_report("out.json")["psnr"] > 20


def test_learned_matrix_is_updated_and_accepted_by_matrix_option(run_cli):
    Path("images").mkdir()
    Path("img.png").rename("images/img.png")
    command = "train unfolded --data images --learn-matrix --block 16 --rate 0.25 --crop-size 32"
    for updates in (1, 3):
        run_cli(f"{command} --updates {updates} -o w{updates}")
    first, third = np.load("w1.matrix.npy"), np.load("w3.matrix.npy")
    assert 0 < np.abs(first - third).max() < 0.01
    np.testing.assert_allclose(np.linalg.norm(third, axis=1), np.ones(64), rtol=1e-5)
    run_cli("reconstruct images/img.png --matrix w3.matrix.npy --block 16 --weights w3 -o out.png")
    assert read_report("out.json")["psnr"] > 23


def test_fine_tuned_chroma_prior_replaces_only_its_role(run_cli, rgb_image):
    np.save("rgb.npy", rgb_image[:64, :64])
    run_cli("train prior --colour --data . --steps 2 --init shipped -o custom.safetensors")
    fine_tuned = read_weights(Path("custom.safetensors"))
    assert (
        fine_tuned.recipe["started_from"]
        == read_weights(CHROMA_WEIGHTS).checksum
        != fine_tuned.checksum
    )
    assert "kind: color prior" in run_cli("info custom.safetensors")
    run_cli("reconstruct rgb.npy --rate 0.1 --weights custom.safetensors")
    report = read_report("rgb.recon.json")
    assert report["weights_sha256"] == read_weights(GRAY_WEIGHTS).checksum
    assert report["colour_weights_sha256"] == fine_tuned.checksum


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sense img.png", "--rate"),
        ("sense img.png --rate 10", "0.1 is 10%"),
        ("sense img.png --rate 0", "above 0"),
        ("sense img.png --rate nan", "above 0"),
        ("sense img.png --rate 0.1 --noise -1 -o new.npz", "noise"),
        ("sense img.png --rate 0.1 -o y.npz", "already exists"),
        ("sense img.png --rate 0.1 -o img.png --force", "is an input"),
        ("sense img.png --rate 0.1 -o nowhere/y.npz", "no directory"),
        ("sense img.png --rate 0.1 -o empty --force", "is a directory"),
        ("reconstruct absent.npz", "No such file"),
        ("reconstruct absent.png", "No such file"),
        ("reconstruct img.png", "requires --rate"),
        ("reconstruct y.npz --rate 0.1", "accepts no --rate"),
        ("reconstruct y.npz --noise 0.1", "require --rate"),
        ("reconstruct y.npz --reference other.png", "reference is 9x5 gray"),
        ("reconstruct y.npz --reference img.png -o img.png --force", "is an input"),
        ("reconstruct y.npz -o out.json", "suffix is '.json'"),
        ("reconstruct y.npz --method magic", "'--method': 'magic' is not one of 'auto', 'dmp'"),
        ("reconstruct y.npz --steps 0", "'--steps': it must be greater than"),
        ("reconstruct img.png --rate ten", "such as 0.1 or 10%, got 'ten'"),
        ("train magic", "The commands are prior, unfolded, joint."),
        ("reconstruct y.npz --device cuda", "0 CUDA GPUs"),
        (
            f"reconstruct y.npz --weights {GRAY_WEIGHTS} --weights {GRAY_WEIGHTS}",
            "at most one of each kind",
        ),
        ("reconstruct y.npz --method amp", "needs the gaussian operator"),
        ("reconstruct y.npz --method dun --steps 3", "fixed number of steps"),
        (
            f"reconstruct y.npz --method dun --weights {GRAY_WEIGHTS}",
            "this method uses the unfolded network",
        ),
        ("reconstruct y.npz --prior any/model", "needs white noise"),
        (f"reconstruct y.npz --prior any/model --weights {GRAY_WEIGHTS}", "both set"),
        ("reconstruct y.npz --operator gaussian", "require --rate"),
        (
            "reconstruct img.png --rate 0.1 --operator dct --method dmp",
            "one of dgi, dun, inverse, linear, tv",
        ),
        ("reconstruct img.png --rate 0.1 --operator gaussian --block 8 --prior a/b", "no --block"),
        ("sense other.png --rate 0.1 --operator hadamard -o z.npz", "powers of two"),
        ("sense img.png --rate 0.1 --order cake -o z.npz", "requires --operator hadamard"),
        ("sense img.png --rate 0.1 --block 8 -o z.npz", "--block requires"),
        ("sense img.png --rate 0.1 --operator hadamard --order zag -o z.npz", "order is 'zag'"),
        ("sense img.png --operator dct --matrix y.npz -o z.npz", "both set"),
        ("train unfolded --data . -o w --updates 1 --learn-matrix", "requires --block and --rate"),
        ("train unfolded --data . -o w --updates 1 --operator dct", "--block or --shape"),
        ("train unfolded --data . -o w --updates 1 --any-matrix --steps 3", "omit --steps"),
        ("bench --dataset . --method dmp,magic", "method is 'magic'"),
        ("train prior --data . -o w --steps 1 --init shipped --depths 1,1,1", "expected at least"),
        ("train prior --data . -o w --steps 1 --depths 1,1", "expected 3 numbers"),
        ("train prior --data . -o w --steps 1 --widths 8,8", "expected 3 numbers"),
        ("train prior --data . -o w --steps 1 --widths 8,0,8", "above 0"),
        ("train prior --data . -o w --steps 1 --init shipped --widths 8,8,8", "cannot change"),
        ("train prior --data . -o w --steps 1 --batch 6", "a multiple of 4"),
        ("train unfolded --data . -o w --updates 1 --batch 0", "a multiple of 4"),
        ("train unfolded --data . -o w --steps 2", "--minutes or --updates"),
        (f"train unfolded --data . -o w --updates 1 --init {CHROMA_WEIGHTS}", "expected a gray"),
        ("info img.png", "img.png"),
        ("bench --dataset empty", "no images"),
        ("bench --dataset set99", "expected a directory"),
        ("bench --dataset . --rates 0.1;0.2", "--rates is '0.1;0.2'"),
        ("bench --dataset . --rates 0.1,25", "at most 1"),
        ("bench --dataset . --json same --csv same", "two outputs"),
        ("bench --dataset . --json img.png --force", "is an input"),
        ("train prior --data . -o w", "expected one: --minutes or --steps"),
        ("train prior --data . -o w --minutes -1", "above 0"),
        ("train prior --data . -o w --minutes 1 --colour", "no color images"),
        (f"train prior --data . -o w --minutes 1 --init {CHROMA_WEIGHTS}", "add --color"),
        (
            f"train prior --data . -o w --steps 1 --init {GRAY_WEIGHTS} --colour",
            "omit --color",
        ),
        ("train prior --data empty -o w --minutes 1", "no images"),
        ("train prior --data . -o y.npz --minutes 1", "already exists"),
    ],
)
def test_invalid_arguments_print_single_line_error(
    run_cli, run_cli_expecting_error, monkeypatch, command, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("empty").mkdir()
    Image.new("L", (9, 5)).save("other.png")
    run_cli("sense img.png --rate 0.1")
    assert message in run_cli_expecting_error(command)
