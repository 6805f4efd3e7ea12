"""Follows records and feeds them to sinks: beside a job, and in `eventbus run`, `watch` and `replay`."""
