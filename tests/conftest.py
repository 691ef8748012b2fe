import os

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch.utils._python_dispatch import TorchDispatchMode

import dmpcs
from dmpcs.cli import main
from dmpcs.config import ReconstructionConfig
from dmpcs.io.model_selection import ModelSelector
from dmpcs.solver_registry import build_solver_plan

CPU = torch.device("cpu")

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker, with its subprocesses, has one core.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def gray_image():
    """A 256x256 gray photograph in 0..1, on 8-bit levels."""
    return np.asarray(Image.fromarray(data.camera()).reduce(2)) / 255


@pytest.fixture(scope="session")
def gray_crop(gray_image):
    return gray_image[32:96, 80:144]


@pytest.fixture(scope="session")
def rgb_image():
    return np.asarray(Image.fromarray(data.astronaut()).reduce(4)) / 255


@pytest.fixture(scope="session")
def build_problems():
    """Return the normalized problem of each component of a measurement, as a batch of one."""

    def build_problems(measurement):
        operator = dmpcs.build_operator(measurement.operator)
        plan = build_solver_plan(operator, ReconstructionConfig("linear"), ModelSelector((), CPU))
        y = torch.tensor(measurement.y).double()[None]
        components = operator.decompose(y, measurement.channel_type).components
        return [
            plan.build_problem(item, y.new_full((1, 1), measurement.noise)) for item in components
        ]

    return build_problems


@pytest.fixture
def working_directory(tmp_path, monkeypatch, gray_crop):
    """A temporary working directory that contains img.png."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.rint(gray_crop * 255).astype(np.uint8)).save("img.png")
    return tmp_path


@pytest.fixture
def run_cli(working_directory, capsys):
    """Run a command that must succeed, and return its standard output."""

    def run_cli(command):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        output = capsys.readouterr()
        assert not exit_info.value.code, output.err
        return output.out

    return run_cli


@pytest.fixture
def run_cli_expecting_error(working_directory, capsys):
    """Run a command that must fail in one line and change no file, and return the line."""

    def read_all_files():
        return {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()}

    def run_cli_expecting_error(command):
        before = read_all_files()
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        (line,) = capsys.readouterr().err.splitlines()
        assert exit_info.value.code
        assert read_all_files() == before
        return line

    return run_cli_expecting_error


class HostSyncCounter(TorchDispatchMode):
    """Counts the operations that would synchronize a GPU with its host."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        self.count += name in ("_local_scalar_dense", "nonzero", "lift_fresh", "equal")
        return operation(*args, **kwargs or {})


@pytest.fixture
def host_sync_counter():
    return HostSyncCounter()
