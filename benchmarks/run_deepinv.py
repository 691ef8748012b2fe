"""deepinv's size of compare_deepinv.py, which runs it in deepinv's environment."""

import json
import sys
import time
from pathlib import Path

import deepinv
import numpy as np
import torch
from deepinv.optim import L2, PGD, PnP, TVPrior

# Each solver's settings were chosen on validation images.
PHYSICS = deepinv.physics.SinglePixelCamera(6554, (1, 256, 256), ordering="zig_zag")
BM3D = deepinv.models.BM3D(use_legacy=False)
SOLVERS = {
    "TV": PGD(L2(), TVPrior(n_it_max=20), lambda_reg=0.02, stepsize=1.0, max_iter=30),
    "BM3D": PGD(L2(), PnP(BM3D), g_param=[0.25, 0.15, 0.08], stepsize=1.0, max_iter=3),
}


@torch.no_grad()
def main() -> None:
    directory, times = Path(sys.argv[1]), {}
    images = torch.from_numpy(np.load(directory / "images.npy")).float()[:, None, None]
    for name, solver in SOLVERS.items():
        estimates, times[name] = [], []
        for image in images:
            y, start_time = PHYSICS(image), time.perf_counter()
            x = solver(y, PHYSICS)
            estimates.append((x + PHYSICS.A_adjoint(y - PHYSICS(x)))[0, 0].numpy())
            times[name].append(time.perf_counter() - start_time)
        np.save(directory / f"{name}.npy", estimates)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
