"""The round. Start with loop.py; each of its steps has a file of the same name."""
