import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dmpcs
from dmpcs.cli import main
from dmpcs.io.weights import read_weights


@pytest.fixture
def image_directory(working_directory, gray_crop):
    Path("in/nested").mkdir(parents=True)
    shutil.move("img.png", "in/a.png")
    np.save("in/nested/b.npy", gray_crop[:40])
    np.save("in/c.npy", gray_crop.T)


def list_files(directory):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def test_batch_preserves_subdirectories_and_matches_single_file_output(image_directory, run_cli):
    assert "3 written" in run_cli("sense in --rate 0.2 -o y")
    assert list_files("y") == ["a.npz", "c.npz", "nested/b.npz"]
    assert not run_cli("reconstruct y --preset fast --format npy -o out --quiet")
    run_cli("reconstruct in/nested/b.npy --rate 0.2 --preset fast -o one.npy")
    np.testing.assert_array_equal(np.load("out/nested/b.recon.npy"), np.load("one.npy"))


@pytest.mark.parametrize("group_size", [1, 32])
def test_batch_continues_after_invalid_file_and_resumes(
    image_directory, run_cli, capsys, monkeypatch, group_size
):
    from dmpcs.cli.batch import run_tasks

    monkeypatch.setattr(
        "dmpcs.cli.reconstruct.run_tasks", lambda *arguments: run_tasks(*arguments[:3], group_size)
    )
    Path("in/b\x1b[31m.png").write_text("no")
    command = "reconstruct in --rate 0.2 --method linear"
    error, summary = run_failing_batch(command, capsys)
    assert error.startswith(r"error: in/b\x1b[31m.png")
    assert summary == "3 written, 0 skipped, 1 failed"
    shutil.copy("in/a.png", "in/b\x1b[31m.png")
    assert "1 written, 3 skipped" in run_cli(f"{command} --skip-existing")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sense in duplicates --rate 0.1 -o y --force", "would both be written"),
        ("sense in --rate 0.1 -o y.npz", "expected a directory"),
        ("reconstruct in", "there are no measurement"),
        ("reconstruct in --rate 0.1 --report r.html", "one input"),
        ("reconstruct in --rate 0.1 --reference in/a.png", "expected a directory"),
        ("reconstruct in/a.png in/a.recon.png --rate 0.1 --force", "is an input"),
    ],
)
def test_invalid_batch_is_rejected_before_writing(
    image_directory, run_cli_expecting_error, command, message
):
    Path("duplicates").mkdir()
    Image.new("L", (4, 4)).save("duplicates/a.bmp")
    shutil.copy("in/a.png", "in/a.recon.png")
    assert message in run_cli_expecting_error(command)


def run_failing_batch(command, capsys):
    """Return the lines on stderr: one for each failed file, and the summary."""
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    return capsys.readouterr().err.splitlines()


def make_outdated(path):
    os.utime(path, (0, 0))


def test_skip_existing_writes_missing_format(image_directory, run_cli):
    run_cli("sense in --rate 0.2 -o y")
    run_cli("reconstruct y --method linear -o out --format npy")
    assert "3 written, 0 skipped" in run_cli("reconstruct y --method linear -o out --skip-existing")
    assert len(list(Path("out").rglob("*.png"))) == 3


def test_skip_existing_recognizes_channel_stack_saved_as_npy(run_cli):
    Path("y").mkdir()
    y = np.random.default_rng(0).normal(size=(16, 5))
    dmpcs.import_readings(y, (8, 8), operator="dct", check=False).save("y/stack.npz")
    assert "1 written" in run_cli("reconstruct y --method linear")
    assert "1 skipped" in run_cli("reconstruct y --method linear --skip-existing")


def test_skip_existing_updates_outputs_older_than_their_inputs(image_directory, run_cli, gray_crop):
    commands = ["sense in --rate 1 -o y", "reconstruct y --method linear --format npy -o out"]
    for command in commands:
        run_cli(command)
    np.save("in/c.npy", gray_crop[::-1])
    for command, output in zip(commands, ["y/c.npz", "out/c.recon.npy"], strict=True):
        make_outdated(output)
        assert "1 written, 2 skipped" in run_cli(f"{command} --skip-existing")
    np.testing.assert_allclose(np.load("out/c.recon.npy"), gray_crop[::-1], atol=1e-4)


def test_skip_existing_never_overwrites_imported_or_explicit_output(run_cli_expecting_error):
    dmpcs.import_readings(np.arange(16.0), (8, 8), operator="dct", check=False).save("y.npz")
    shutil.copy("img.png", "photo.png")
    for command, output in [("sense", "y.npz"), ("reconstruct", "photo.png")]:
        make_outdated(output)
        message = run_cli_expecting_error(f"{command} img.png --rate 1 -o {output} --skip-existing")
        assert "use --force" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("img.png -o loop.png", "already exists"),
        ("img.png -o loop.png/a.png", "no directory"),
        ("img.png img.png -o loop.png", "expected a directory"),
        ("loop.png", "symbolic links"),
    ],
)
def test_symlink_loop_prints_single_line_error(run_cli_expecting_error, arguments, message):
    Path("loop.png").symlink_to("loop.png")
    assert message in run_cli_expecting_error(f"reconstruct {arguments} --rate 0.1")


def test_file_name_that_stdout_cannot_encode_is_escaped(working_directory):
    shutil.copy("img.png", "\u8bd5.png")
    command = [sys.executable, "-m", "dmpcs", "sense", ".", "--rate", "10%"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    stdout = subprocess.run(command, capture_output=True, env=environment, check=True).stdout
    assert rb"\u8bd5.npz" in stdout
    assert b"2 written" in stdout


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (torch.OutOfMemoryError("CUDA out of memory"), "out of memory: use"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out of memory"),
        (ZeroDivisionError("bug"), "unexpected ZeroDivisionError"),
    ],
)
def test_exception_in_one_reconstruction_does_not_abort_batch(
    image_directory, monkeypatch, capsys, error, message
):
    from dmpcs.batching import run_requests

    def fail_on_cropped_image(requests, *arguments):
        requests = list(requests)
        if any(request.measurement.shape == (40, 64) for request in requests):
            raise error
        return run_requests(requests, *arguments)

    monkeypatch.setattr("dmpcs.cli.reconstruct_files.run_requests", fail_on_cropped_image)
    error_line, summary = run_failing_batch("reconstruct in --rate 0.2 --method linear", capsys)
    assert error_line.startswith(f"error: in/nested/b.npy: {message}")
    assert summary.startswith("2 written, 0 skipped, 1 failed")


def test_batch_size_is_halved_until_batch_fits_in_memory(monkeypatch, gray_crop):
    from dmpcs import batching

    reconstruct_batch, batch_sizes, max_batch_size = batching._reconstruct_batch, [], 2

    def reconstruct_with_memory_limit(requests, *arguments):
        batch_sizes.append(len(requests))
        if len(requests) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return reconstruct_batch(requests, *arguments)

    measurements = [dmpcs.sense(gray_crop[row : row + 16, :16], 0.5) for row in range(7)]
    expected = [result.image for result in dmpcs.reconstruct(measurements, "linear")]
    monkeypatch.setattr(batching, "get_max_batch_pixels", lambda device: 1 << 22)
    monkeypatch.setattr(batching, "_reconstruct_batch", reconstruct_with_memory_limit)
    actual = [result.image for result in dmpcs.reconstruct(measurements, "linear")]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert batch_sizes == [7, 3, *[1] * 7]
    max_batch_size = 0
    with pytest.raises(torch.OutOfMemoryError):
        dmpcs.reconstruct(measurements, "linear")


def test_reference_directory_is_matched_by_stem(image_directory, run_cli, capsys, gray_crop):
    np.save("in/nested/a.npy", gray_crop[::-1])
    run_cli("sense in --rate 0.2 -o y")
    run_cli("reconstruct in --rate 0.2 --method linear -o expected")
    stdout = run_cli("reconstruct y --method linear --reference in -o actual")
    expected, actual = (
        [json.loads(path.read_text())["psnr"] for path in sorted(Path(name).rglob("*.json"))]
        for name in ("expected", "actual")
    )
    assert actual == expected
    assert f"4 written, 0 skipped, 0 failed, mean PSNR {np.mean(expected):.2f} dB" in stdout
    Path("in/c.npy").unlink()
    shutil.copy("in/a.png", "in/a.bmp")
    ambiguous, absent, _ = run_failing_batch("reconstruct y --method linear --reference in", capsys)
    assert "in/a.bmp and in/a.png" in ambiguous
    assert "no image with stem 'c'" in absent


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_write_leaves_no_file(working_directory, signal_number):
    interrupt = f"os.fsync = lambda _: signal.raise_signal({signal_number:d})"
    program = f"import os, signal, dmpcs.cli; {interrupt}; dmpcs.cli.run()"
    command = [sys.executable, "-c", program, "sense", "img.png", "--rate", "0.1"]
    process = subprocess.run(
        command,
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (process.returncode, list_files(working_directory)) == (128 + signal_number, ["img.png"])
    assert b"Traceback" not in process.stderr


# Runs dmpcs, and asserts that no gloo thread remains to abort the process at interpreter exit.
LAUNCHER_SCRIPT = """
import pathlib
from dmpcs.cli import run
try:
    run()
finally:
    threads = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), threads
"""


def run_torchrun(command, expect_success=True):
    Path("launcher.py").write_text(LAUNCHER_SCRIPT)
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        port = probe_socket.getsockname()[1]
    torchrun_arguments = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    arguments = [sys.executable, *f"{torchrun_arguments} launcher.py {command}".split()]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    process = subprocess.run(
        arguments, capture_output=True, text=True, env=os.environ | loopback, timeout=300
    )
    assert (process.returncode == 0) == expect_success, process.stderr
    return process.stdout if expect_success else process.stderr


def test_two_rank_benchmark_matches_single_process(image_directory, run_cli):
    command = "bench --dataset in --rates 0.2 --preset fast --device cpu --json"
    run_cli(f"{command} one.json")
    assert run_torchrun(f"{command} two.json").count("PSNR") == 1
    single, sharded = (
        json.loads(Path(name).read_text())["rows"][0] for name in ("one.json", "two.json")
    )
    assert [row["name"] for row in single["pictures"]] == [
        row["name"] for row in sharded["pictures"]
    ]
    assert sharded["psnr"] == pytest.approx(single["psnr"], abs=1e-3)


def test_failure_on_one_rank_does_not_stop_slower_rank(working_directory, gray_crop):
    Path("in").mkdir()
    for index in range(6):  # Rank 0 has the even indices, which fail immediately.
        np.save(f"in/{index}.npy", gray_crop if index % 2 else np.zeros(1))
    stderr = run_torchrun("reconstruct in --rate 0.2 --device cpu -o out", expect_success=False)
    assert "3 written, 0 skipped, 3 failed" in stderr
    assert len(list_files("out")) == 6


def test_two_ranks_train_one_model_on_different_batches(image_directory, run_cli):
    command = "train prior --data in --steps 2 --depths 1,1,1 --crop-size 32 --device cpu -o"
    run_cli(f"{command} one")
    assert run_torchrun(f"{command} two").count("Wrote") == 1
    single, sharded = (read_weights(Path(name)) for name in ("one", "two"))
    assert sharded.recipe["ranks"] == 2
    assert (single.model.network.head.weight - sharded.model.network.head.weight).abs().max() > 1e-5
