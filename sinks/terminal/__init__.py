"""The scrolling record of a run, for a terminal or a log file."""
