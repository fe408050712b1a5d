"""The dispatcher: admission, timers and recovery, and the fleet's HTTP face."""
