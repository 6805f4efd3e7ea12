"""Runs made of what a program tells other loggers, or prints."""
