import re
import shutil
from pathlib import Path

import numpy as np
import scipy.linalg

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_readme_commands_and_program_run(run_cli, working_directory, gray_crop, monkeypatch):
    Path("set11").mkdir()
    shutil.copy("img.png", "set11")
    monkeypatch.setenv("DMPCS_DATA", str(working_directory))
    np.savetxt("counts.csv", scipy.linalg.hadamard(4096, np.int8) @ gray_crop.ravel())
    commands = re.findall(r"^dmpcs ([^#\n]+)", README, re.MULTILINE)
    for command in commands:
        run_cli(command)
    assert len(commands) >= 5
    assert {"y.recon.png", "lab.recon.png"} <= {path.name for path in working_directory.iterdir()}

    (program,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(program, names := {})
    assert names["image"].shape == gray_crop.shape
