"""Turns what the training thread hands over into plain data, without waiting for a device."""
