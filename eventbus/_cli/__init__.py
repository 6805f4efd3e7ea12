"""The `eventbus` command."""
