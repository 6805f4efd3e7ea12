"""Watches a run for trouble, away from the training thread."""
