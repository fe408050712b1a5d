"""A run's state, built by applying the entries of its log in order."""
