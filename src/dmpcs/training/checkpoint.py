"""The checkpoint file from which an interrupted run resumes."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch

from dmpcs.errors import DmpcsError, wrap_read_errors
from dmpcs.io.atomic_write import write_outputs
from dmpcs.training.trainer import Trainer


def get_checkpoint_path(output_path: Path) -> Path:
    """Return the checkpoint path of the run that writes its weights to `output_path`."""
    return output_path.with_name(f"{output_path.name}.resume")


def save_checkpoint(path: Path, trainer: Trainer, recipe: dict[str, Any]) -> None:
    """Write the state of `trainer` and the run's `recipe` to `path`, atomically."""
    state = {name: tensor.cpu().contiguous() for name, tensor in trainer.export_state().items()}
    metadata = {"settings": msgspec.json.encode(recipe).decode()}
    write_outputs({path: safetensors.torch.save(state, metadata)}, force=True)


def restore_checkpoint(path: Path, trainer: Trainer, recipe: dict[str, Any]) -> None:
    """Load `path` into `trainer`. Raise `DmpcsError` if it was saved with another `recipe`."""
    with wrap_read_errors(path, "a dmpcs checkpoint"), safetensors.safe_open(path, "pt") as file:
        saved = msgspec.json.decode(file.metadata()["settings"])
        if differences := [
            f"{name} {saved.get(name)} (now {recipe.get(name)})"
            for name in saved | recipe
            if saved.get(name) != recipe.get(name)
        ]:
            raise DmpcsError(
                f"the interrupted run had {', '.join(differences)}:"
                " repeat its command, or delete the file"
            )
        trainer.import_state({name: file.get_tensor(name) for name in list(file.keys())})
