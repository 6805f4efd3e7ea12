"""A live message for each run, and new ones for what should notify."""
