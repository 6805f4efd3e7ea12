"""Decides this process's place in the job."""

import os
import sys
from typing import Any, NamedTuple

# Rank and size variables, the innermost launcher first. SLURM's step size is used because
# SLURM_NTASKS is also set for a lone script inside an allocation.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMI_RANK", "PMI_SIZE"),
)


class Place(NamedTuple):
    rank: int
    world_size: int


def process_group() -> Any | None:
    """`torch.distributed`, if the program has initialised it."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def find_place(rank: int | None = None) -> Place:
    """The global rank and world size: from `rank`, else torch.distributed, else the launcher."""
    distributed = process_group()
    found = Place(distributed.get_rank(), distributed.get_world_size()) if distributed else _from_launcher()
    if rank is None:
        return found
    if not isinstance(rank, int) or rank < 0:
        raise ValueError(f"rank must be a whole number from 0 up, not {rank!r}")
    return Place(rank, max(found.world_size, rank + 1))


def find_local_rank() -> int:
    for variable in ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "MPI_LOCALRANKID"):
        if (rank := _number(variable)) is not None:
            return rank
    return find_place().rank  # as under `mp.spawn`, on one machine


def _from_launcher() -> Place:
    for rank_variable, size_variable in _LAUNCHERS:
        rank = _number(rank_variable)
        if rank is not None:
            return Place(rank, max(_number(size_variable) or 1, rank + 1))
    return Place(0, 1)


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
