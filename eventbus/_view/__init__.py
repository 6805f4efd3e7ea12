"""Presentation that several sinks share."""
