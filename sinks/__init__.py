"""The built-in sinks. Choose them by name: their classes are not public."""
