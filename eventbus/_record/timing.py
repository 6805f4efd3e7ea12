"""How often a writer gives a sign of life, and how long readers wait for one."""

HEARTBEAT_SECONDS = 5.0
SILENCE_SECONDS = 120.0
"""After this long with no line, a writer is taken for dead."""
