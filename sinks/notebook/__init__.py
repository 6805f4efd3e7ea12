"""One HTML output a run, updated in place."""
