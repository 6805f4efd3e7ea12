"""How the system figures of several ranks are named and laid out."""

import math

WORST, WORST_RANK, RANKS_SAMPLED = "worst/", "worst_rank/", "ranks_sampled"
STRAGGLER_SECONDS = "straggler_seconds"
LOW_IS_WORSE = ("gpu_load_percent", "gpu_power_watts", "gpu_memory_total_gib", "disk_free_gib")
MAPPED = (
    "data_wait_percent",
    "forward_seconds",
    "forward_with_waits_seconds",
    "memory_gib",
    "gpu_load_percent",
    "gpu_memory_gib",
    "gpu_temperature_celsius",
)
"""The figures that are kept for each rank."""

_MOST_ROWS = 64


def ranks_in_a_row(world_size: int) -> int:
    """Neighbours share a row, so that a sample's size does not grow with the job."""
    return max(1, math.ceil(world_size / _MOST_ROWS))
