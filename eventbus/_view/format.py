"""How numbers, times and users' text are written, in every view."""

import math
import time

# Sinks and adapters may not import `_support`, so they get these here.
from eventbus._support.secrets import excerpt as excerpt
from eventbus._support.text import clip as clip
from eventbus._support.text import error_text as error_text
from eventbus._support.text import flatten as flatten
from eventbus._support.text import one_line as one_line


def number(value: float) -> str:
    """Four significant digits, so that a small value never reads as zero."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    size = abs(value)
    if size < 1e7 and (value == int(value) or size >= 999.95):
        return str(round(value))
    if 1e-3 <= size < 1e7:
        return f"{value:#.4g}"
    digits, exponent = f"{value:.3e}".split("e")
    return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"


def exact(value: float) -> str:
    """With every digit."""
    return repr(value).removesuffix(".0") if math.isfinite(value) else number(value)


def date(seconds: float) -> str:
    """In this machine's time zone, which it names."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def duration(seconds: float) -> str:
    if seconds < 0.995:
        return f"{seconds:.2f}s"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def rate(steps_per_second: float) -> str:
    if steps_per_second < 1:
        return f"{duration(1 / steps_per_second)}/step"
    return f"{steps_per_second:.{0 if steps_per_second >= 100 else 1}f} steps/s"


def percent(fraction: float) -> str:
    """Rounded down, so that only a complete run shows 100%."""
    return f"{int(fraction * 100 + 1e-9)}%"


def out_of(done: int, total: int | None) -> str:
    return str(done) if total is None else f"{done}/{total}"


def size(byte_count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if byte_count < 1024:
            return f"{byte_count:.{0 if unit == 'B' else 1}f} {unit}"
        byte_count /= 1024
    return f"{byte_count:.1f} TiB"


def lines(text: str) -> list[str]:
    return [one_line(line.expandtabs(4)) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n")]


def short(text: str, length: int) -> str:
    """One line of at most `length` characters. Cut before escaping, since the text may be huge."""
    return clip(one_line(text[: length + 1]), length)
