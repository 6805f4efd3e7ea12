"""Looks back at recorded runs, one or many."""
