"""What the sinks that talk to a service share."""
