"""What the ranks last said of themselves, and when. Times are this host's own, as hosts' clocks differ."""

from collections.abc import Mapping

from eventbus._monitor.laggards import Position


class Roster:
    """The relay's thread updates it. Any thread may read it."""

    def __init__(self) -> None:
        self.positions: dict[int, Position] = {}

    def update(self, found: Mapping[int, Position], now: float) -> None:
        positions = dict(self.positions)
        for rank, position in found.items():
            if rank not in positions or positions[rank]["beat"] != position["beat"]:
                positions[rank] = {**position, "heard_at": now}
        self.positions = positions

    def running(self) -> list[int]:
        return [rank for rank, each in self.positions.items() if not each.get("has_ended")]

    def silent(self, since: float) -> list[int]:
        """The ranks that have not ended, and have not been heard from after `since`."""
        positions = self.positions
        return sorted(
            rank for rank, each in positions.items() if not each.get("has_ended") and each["heard_at"] <= since
        )
