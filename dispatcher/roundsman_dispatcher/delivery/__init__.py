"""Delivers what is in the outbox to the sinks that agents name in `on_end` and `on_wait`."""
