"""Carries events from the training thread to each sink's own thread."""
