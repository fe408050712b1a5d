"""The HTTP API. runs.py, events.py, handoffs.py and usage.py hold its routes."""
