import json
from pathlib import Path

import pytest

from dmpcs.io.weights import read_weights

TINY_PRIOR = "--widths 8,8,8 --depths 0,0,1"


def test_jointly_trained_weights_serve_every_operator(run_cli):
    options = "--data . --steps 2 --batch 4 --crop-size 32"
    run_cli(f"train prior {options} {TINY_PRIOR} --final-learning-rate 0.002 -o prior")
    stdout = run_cli(f"train joint {options} --init prior -o joint")
    assert stdout.count("dB, prior validation PSNR") == 2
    prior, joint = read_weights(Path("prior")), read_weights(Path("joint"))
    assert (prior.roles, joint.roles) == (("gray",), ("general", "gray"))
    assert "kind: general network and gray prior weights" in run_cli("info joint")
    assert prior.recipe["final_learning_rate"] == 0.002
    assert [joint.recipe[key] for key in ("batch", "denoising_batch", "crop_size")] == [4, 12, 32]
    for operator, method in [("spectral", "dmp"), ("hadamard", "dun")]:
        options = f"--rate 0.25 --operator {operator} --weights joint -o {operator}.png"
        run_cli(f"reconstruct img.png {options}")
        report = json.loads(Path(f"{operator}.json").read_text())
        assert (report["method"], report["weights_sha256"]) == (method, joint.checksum)
        assert report["psnr"] > 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("prior --steps 1 --color", "no color images"),
        ("prior --steps 1 --crop-size 8", "--crop-size"),
        ("prior --steps 1 --final-learning-rate 0.5", "is 0.5, expected from 0 to the peak"),
        ("joint --steps 1 --crop-size 96", "--crop-size is 96, expected a power of two"),
        ("joint --steps 1 --denoising-batch 6", "--denoising-batch is 6, expected a multiple"),
        ("unfolded --updates 1 --operator dct --rate 0.1 --shape 8x8 --crop-size 64", "8x8 sets"),
    ],
)
def test_invalid_training_options_print_single_line_error(
    run_cli_expecting_error, arguments, message
):
    assert message in run_cli_expecting_error(f"train {arguments} --data . -o weights")
