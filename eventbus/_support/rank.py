"""Decides this process's place in the job."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

# Rank and size variables, the innermost launcher first. SLURM's step size is used because
# SLURM_NTASKS is also set for a lone script inside an allocation.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


class Ranks(NamedTuple):
    """This process's global rank, the number of processes, and its rank on this machine."""

    rank: int
    world_size: int
    local_rank: int


def process_group() -> Any | None:
    """`torch.distributed`, if the program has initialised it."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def find_ranks(rank: int | None = None) -> Ranks:
    """Where this process is in its job: from `rank`, else torch.distributed, else the launcher's variables."""
    distributed = process_group()
    found, size = (distributed.get_rank(), distributed.get_world_size()) if distributed else _from_launcher()
    if rank is not None and (not isinstance(rank, int) or rank < 0):
        raise ValueError(f"rank must be a whole number from 0 up, not {rank!r}")
    rank = found if rank is None else rank
    local = next((number for number in map(_number, _LOCAL_RANKS) if number is not None), rank)
    return Ranks(rank, max(size, rank + 1), local)


def _from_launcher() -> tuple[int, int]:
    for rank_variable, size_variable in _LAUNCHERS:
        if (rank := _number(rank_variable)) is not None:
            # srun can set PMI's variables too. MPICH's own launcher adds MPI_LOCALRANKID.
            is_sruns = rank_variable == "SLURM_PROCID" or (
                rank_variable == "PMI_RANK" and "MPI_LOCALRANKID" not in os.environ
            )
            if rank == 0 and is_sruns and _is_in_srun_shell():
                break
            return rank, _number(size_variable) or 1
    return 0, 1


def _is_in_srun_shell() -> bool:
    """Whether this was typed into `srun --pty bash`, whose other tasks do not run it.

    A step that is started from that shell inherits its SLURM_PTY_PORT. But its task has a script to run.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        words = Path(f"/proc/{_number('SLURM_TASK_PID')}/cmdline").read_bytes().split(b"\0")
    except OSError:
        return True
    return all(word.startswith(b"-") for word in words[1:] if word)


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
