"""A curve in one line of text."""

from collections.abc import Sequence

from eventbus._state.history import Bucket, regroup


def sparkline(curve: Sequence[Bucket], width: int, unicode: bool) -> str:
    """A stretch that held NaN or an infinity shows as `!`."""
    ramp = "▁▂▃▄▅▆▇█" if unicode else "_.-=+*#"
    buckets = regroup(curve, width)
    means = [bucket.mean / 4 for bucket in buckets if bucket.size]  # a quarter, so that spans cannot overflow
    low, span = min(means, default=0.0), (max(means) - min(means) if means else 0.0) or 1.0
    return "".join(
        "!" if bucket.nonfinite is not None else ramp[round((bucket.mean / 4 - low) / span * (len(ramp) - 1))]
        for bucket in buckets
    )
