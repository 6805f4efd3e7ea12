"""Shortens texts that are shown together, so that the part in which they differ stays."""

from collections.abc import Iterable

_CONTEXT = 4


def shortened(texts: Iterable[str], width: int) -> dict[str, str]:
    """For each text, one of at most `width` characters."""
    ordered = sorted(set(texts))
    end_alike = len(ordered) > 1 and len({text[-1:] for text in ordered}) == 1
    found = {}
    for at, text in enumerate(ordered):
        if len(text) <= width:
            found[text] = text
            continue
        # In sorted order, the texts that share most of their beginning with this one are its neighbours.
        neighbours = ordered[max(0, at - 1) : at] + ordered[at + 1 : at + 2]
        differs_at = max((_shared_start(text, other) for other in neighbours), default=0)
        found[text] = _around(text, differs_at, end_alike, width)
    return found


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


def _around(text: str, differs_at: int, end_alike: bool, width: int) -> str:
    if differs_at + _CONTEXT < width:
        end = text[-(width // 3) :] if not end_alike and differs_at + _CONTEXT < width - width // 3 else ""
        return f"{text[: width - 1 - len(end)]}…{end}"
    head = text[: width // 4]
    room = width - len(head) - 1
    start = min(differs_at - min(_CONTEXT, room // 3), len(text) - room)
    return f"{head}…{text[start:]}" if len(text) - start <= room else f"{head}…{text[start : start + room - 1]}…"
