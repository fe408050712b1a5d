"""The dispatcher: it schedules runs, delivers packets, archives, and serves the API and console."""
