"""The interactive page about many runs: saved by `eventbus report`, and live under `eventbus serve`."""
