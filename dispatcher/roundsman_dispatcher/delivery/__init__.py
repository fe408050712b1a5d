"""Delivers packets from the outbox to the sinks that agents name in `on_end`."""
