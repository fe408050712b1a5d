"""A run as others see it: packets, traces, events, snapshots and metrics."""
