"""Time and peak memory to reject a file that exceeds a limit or declares a wrong size."""

import contextlib
import tempfile
import zipfile
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import scipy.io
from PIL import Image
from process_timing import run_dmpcs
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dmpcs
from dmpcs.models.registry import BUNDLED_WEIGHTS

IMPORT_OPTIONS = "--shape 32x32 --operator hadamard"
COMMANDS = [
    "sense large.png --rate 0.1 -o out.npz",
    "sense small.png --rate 0.9 --operator gaussian -o out.npz",
    "reconstruct long.npz",
    "reconstruct wide.npz",
    f"import long.npy {IMPORT_OPTIONS} -o out.npz",
    f"import long.npz:y {IMPORT_OPTIONS} -o out.npz",
    f"import version5.mat {IMPORT_OPTIONS} -o out.npz",
    f"import version7.mat {IMPORT_OPTIONS} -o out.npz",
    "reconstruct y.npz --weights header.safetensors",
    "reconstruct y.npz --weights architecture.safetensors",
]


def write_corrupt_measurements() -> None:
    dmpcs.sense("small.png").save("y.npz")
    header = BytesIO()
    header_fields = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(header, header_fields)
    Path("long.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("y.npz") as valid, zipfile.ZipFile("long.npz", "w") as corrupt:
        corrupt.writestr("description.npy", valid.read("description.npy"))
        corrupt.writestr("y.npy", header.getvalue())
    with np.load("y.npz") as valid:
        description = str(valid["description"]).replace('"width":512', '"width":900000')
        np.savez("wide.npz", y=valid["y"], description=description)


def write_corrupt_matlab_files() -> None:
    scipy.io.savemat(version5_path := Path("version5.mat"), {"y": np.zeros((3, 5))})
    sizes = (np.int32(shape).tobytes() for shape in [(3, 5), (30000, 30000)])
    version5_path.write_bytes(version5_path.read_bytes().replace(*sizes))
    with h5py.File("version7.mat", "w", userblock_size=512) as file:
        file.create_dataset("y", (10**9,), "f8", chunks=(1000,))[0] = 1
    with Path("version7.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_corrupt_weights() -> None:
    valid = BUNDLED_WEIGHTS["gray"]
    Path("header.safetensors").write_bytes((1 << 40).to_bytes(8, "little") + valid.read_bytes()[8:])
    with safe_open(valid, "np") as file:
        metadata = file.metadata() | {"architecture": '{"widths": [99999], "depths": [9]}'}
    save_file(load_file(valid), "architecture.safetensors", metadata)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Image.new("L", (512, 512)).save("small.png")
        Image.new("1", (12000, 12000)).save("large.png")
        write_corrupt_measurements()
        write_corrupt_matlab_files()
        write_corrupt_weights()
        print("seconds  peak GB")
        for command in COMMANDS:
            seconds, peak_gb, error = run_dmpcs(*command.split(), expect_error=True)
            print(f"{seconds:7.2f} {peak_gb:8.2f}  {error[:100]}")


if __name__ == "__main__":
    main()
