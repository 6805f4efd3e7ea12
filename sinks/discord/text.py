"""Makes users' text inert in Discord's Markdown, within a length that counts the escapes."""

import re

from eventbus._view import format as fmt

_MARKUP = re.compile(r"[\\*_~|`<>\[\]#]|^[-+]|(?<=\d)\.(?=\s)|:(?=\S)")
_BLANK = "\u200b"


def plain(text: str, limit: int) -> str:
    """For where Discord reads no Markdown, such as a footer. Never empty, which Discord refuses."""
    return fmt.clip(fmt.one_line(text[: limit + 1]).replace("@", f"@{_BLANK}"), limit).strip() or _BLANK


def escaped(text: str, limit: int) -> str:
    keep = limit
    while len(result := _MARKUP.sub(r"\\\g<0>", plain(text, keep))) > limit:
        keep -= max(1, (len(result) - limit) // 2)
    return result


def code(text: str, limit: int, *, keep_end: bool = False) -> str:
    # Nothing escapes a backtick inside a block, so it becomes a letter that looks the same.
    inert = "\n".join(fmt.lines(text)).replace("`", "ˋ").replace("@", f"@{_BLANK}")
    room = limit - len("```\n\n```")
    if keep_end and len(inert) > room:
        inert = "..." + inert[3 - room :]
    return f"```\n{fmt.clip(inert, room)}\n```"


def timestamp(unix_time: float, style: str) -> str:
    """Discord shows it in the reader's zone, and keeps a relative one ("R") current."""
    return f"<t:{int(min(unix_time, 2.5e11))}:{style}>"
