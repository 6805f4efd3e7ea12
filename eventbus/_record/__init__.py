"""The event file: UTF-8 JSON Lines, one event a line."""
