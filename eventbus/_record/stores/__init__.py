"""The record in an object store. Only `client.py` imports fsspec, and never in a job's own process."""
