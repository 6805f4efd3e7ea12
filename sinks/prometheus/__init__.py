"""Serves runs' figures to Prometheus."""
