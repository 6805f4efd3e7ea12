"""Names the ranks that a stalled job is waiting for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

_MOST_NAMED = 8


def laggards(positions: Mapping[int, Mapping[str, Any]], world_size: int, *, fresh_since: float) -> str:
    """A sentence that names the ranks that hold the others up, and then where the first of them is."""
    silent = [rank for rank in range(world_size) if rank in positions and positions[rank]["time"] < fresh_since]
    if silent:
        return f"No sign of life from {_names(silent, positions)}."
    if behind := _holding_up(positions):
        first = positions[behind[0]]
        stack = f"\nRank {behind[0]} is at:\n{first['stack']}" if behind[0] and first["stack"] else ""
        return f"Behind the others: {_names(behind, positions)}, at step {first['step']}.{stack}"
    if len(positions) < world_size:
        return ""
    # Sends, receives and other libraries' collectives are not counted, so equal counts prove nothing.
    places = Counter(position["stack"] for position in positions.values())
    if len(places) == 1:
        return "All ranks are at the same point." if all(places) else ""
    rarest = min(reversed(places), key=places.__getitem__)
    odd = sorted(rank for rank, position in positions.items() if position["stack"] == rarest)
    stack = f"\nRank {odd[0]} is at:\n{rarest}" if odd[0] else ""
    return f"No rank is known to be behind, but {_names(odd, positions)} and others are in different places.{stack}"


def _holding_up(positions: Mapping[int, Mapping[str, Any]]) -> list[int]:
    """The ranks that some group waits for, but not those that are themselves waiting in another group."""
    groups: dict[str, dict[int, int]] = {}
    for rank, position in positions.items():
        for group, count in position["collectives"].items():
            groups.setdefault(group, {})[rank] = count
    behind, waiting = set(), set()
    for counts in (each for each in groups.values() if len(set(each.values())) > 1):
        least = min(counts.values())
        behind |= {rank for rank, count in counts.items() if count == least}
        waiting |= {rank for rank, count in counts.items() if count > least}
    steps = {position["step"] for position in positions.values()}
    if not behind and len(steps) > 1:
        behind = {rank for rank, position in positions.items() if position["step"] == min(steps)}
    return sorted(behind - waiting or behind)


def _names(ranks: Sequence[int], positions: Mapping[int, Mapping[str, Any]]) -> str:
    more = f" and {len(ranks) - _MOST_NAMED:,} more" if len(ranks) > _MOST_NAMED else ""
    return ", ".join(f"rank {rank} on {positions[rank]['host']}" for rank in ranks[:_MOST_NAMED]) + more
