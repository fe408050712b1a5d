"""Builds each model request from the run's state, and compacts it to fit the context window."""
