"""Admits queued runs, fires timers and takes over from dead workers."""
