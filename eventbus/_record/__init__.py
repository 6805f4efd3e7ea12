"""The record: a folder for each run, with an event file for each attempt. It is written, read and judged here alone."""
