"""Sharding work among the processes that torchrun starts. Without torchrun there is one rank."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import TypeVar

import torch
from torch import distributed

Item = TypeVar("Item")

# Ranks may finish their shards days apart. torchrun stops all ranks when one crashes, so a
# timeout is not needed to detect that.
_COLLECTIVE_TIMEOUT = timedelta(days=20)


def get_rank() -> int:
    """Return the index of this process, from 0."""
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return int(os.environ.get("WORLD_SIZE", 1)) if distributed.is_torchelastic_launched() else 1


def shard_items(items: Sequence[Item]) -> Sequence[Item]:
    """Return this rank's round-robin shard of `items`."""
    return items[get_rank() :: get_world_size()]


@contextmanager
def open_process_group() -> Iterator[None]:
    """Initialize the default process group, and destroy it on exit.

    The group's threads end only when no reference to it remains. A thread that is still
    running at interpreter exit aborts the process.
    """
    if get_world_size() == 1:
        yield
        return
    # Imported after initialization, it would keep the group alive as a default argument.
    import_module("torch.distributed.nn")
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    distributed.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield
    finally:
        gc.collect()
        distributed.destroy_process_group()


def gather_objects(item: Item) -> list[Item]:
    """Return every rank's `item` in rank order. Call it inside `open_process_group`."""
    items = [item] * get_world_size()
    if get_world_size() > 1:
        distributed.all_gather_object(items, item)
    return items
