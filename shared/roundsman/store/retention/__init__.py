"""Runs outside Redis: snapshots, the archive, erasure, and recovery from a backup."""
