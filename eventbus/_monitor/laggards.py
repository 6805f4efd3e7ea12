"""Groups the ranks of a stalled job by where they are, and names those that it is waiting for."""

from collections.abc import Mapping, Sequence
from typing import Any

Position = dict[str, Any]
"""What a rank shows of itself: `host`, `step`, `collectives`, and while it makes no progress `place` and `stack`."""

_MOST_NAMED, _MOST_NAMED_IN_A_GROUP, _MOST_GROUPS = 8, 3, 6


def laggards(positions: Mapping[int, Position], world_size: int, silent: Sequence[int]) -> str:
    """A line about all ranks, and then the stack of the one that is most likely at fault."""
    if len(positions) < 2:
        return ""
    groups = _by_place(positions, set(silent))
    parts = [f"{_group_name(ranks, positions, world_size)} {place}" for place, ranks in groups]
    if len(parts) > _MOST_GROUPS:  # the smallest groups say the most
        left_out = sum(len(ranks) for _, ranks in groups[1 : 2 - _MOST_GROUPS])
        parts[1 : 2 - _MOST_GROUPS] = [f"{left_out:,} ranks in other places"]
    if unheard := world_size - len(positions):
        parts.append(f"{unheard:,} not reporting")
    line = "; ".join(parts)
    line = f"{line[0].upper()}{line[1:]}."
    if silent:
        return line
    # Sends, receives and other libraries' collectives are not counted, so nobody may be known to be behind.
    if behind := _holding_up(positions):
        line += f" Behind the others: {names(behind, positions)}, at step {positions[behind[0]]['step']}."
    shown = (behind or groups[-1][1])[0]
    if shown and (stack := positions[shown].get("stack")):
        return f"{line}\nRank {shown} is at:\n{stack}"
    return line


def _by_place(positions: Mapping[int, Position], silent: set[int]) -> list[tuple[str, list[int]]]:
    """The largest group comes first."""
    groups: dict[str, list[int]] = {}
    for rank, position in sorted(positions.items()):
        if position.get("has_ended"):
            place = "past the end of the run"
        elif rank in silent:
            place = "with no sign of life"
        else:
            place = position.get("place", "making progress when last heard")
        groups.setdefault(place, []).append(rank)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _group_name(ranks: Sequence[int], positions: Mapping[int, Position], world_size: int) -> str:
    if len(ranks) == world_size:
        return f"all {world_size:,} ranks"
    if len(ranks) == 1 or (len(ranks) <= _MOST_NAMED_IN_A_GROUP and 2 * len(ranks) <= world_size):
        return names(ranks, positions)
    hosts = {positions[rank]["host"] for rank in ranks}
    if len(hosts) == 1 and 2 * len(ranks) <= world_size:
        return f"{len(ranks):,} ranks on {hosts.pop()}"
    return f"{len(ranks):,} ranks"


def _holding_up(positions: Mapping[int, Position]) -> list[int]:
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


def names(ranks: Sequence[int], positions: Mapping[int, Position]) -> str:
    more = f" and {len(ranks) - _MOST_NAMED:,} more" if len(ranks) > _MOST_NAMED else ""
    return ", ".join(f"rank {rank} on {positions[rank]['host']}" for rank in ranks[:_MOST_NAMED]) + more
