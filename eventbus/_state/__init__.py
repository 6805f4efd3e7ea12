"""Folds a run's events into the state that every sink reads."""
