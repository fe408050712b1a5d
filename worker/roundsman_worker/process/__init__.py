"""The worker as a process: its threads, heartbeat, watchdog, health probe and shutdown."""
