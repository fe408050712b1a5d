"""The rules of a run as plain data and functions: no I/O, no clock, no randomness."""
