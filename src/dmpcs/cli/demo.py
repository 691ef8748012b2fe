"""`dmpcs demo`."""

from pathlib import Path

from dmpcs.cli import options
from dmpcs.cli.console import print_status
from dmpcs.cli.reconstruct import reconstruct
from dmpcs.cli.sense import sense
from dmpcs.io.atomic_write import check_outputs, write_outputs


def demo(
    device: options.DeviceOption = "auto",
    force: options.ForceOption = False,
    quiet: options.QuietOption = False,
) -> None:
    """Sense and reconstruct a sample image in the working directory.

    Example: dmpcs demo --force
    """
    from skimage.data import camera

    from dmpcs.io.image_encoding import encode_image
    from dmpcs.runtime.devices import select_device

    reference, measurement, output = Path("demo.png"), Path("demo.npz"), Path("demo.recon.png")
    check_outputs([reference, measurement, output, output.with_suffix(".json")], force)
    select_device(device)
    write_outputs({reference: encode_image(camera() / 255, 8, reference)}, force)
    print_status(f"Wrote {reference}: a photograph by Lav Varshney (CC0), from scikit-image")
    sense([reference], rate=0.1, output=measurement, force=force)
    reconstruct([measurement], output, reference=reference, device=device, force=force)
