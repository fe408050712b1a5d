"""The steps of a round, one to a file."""
