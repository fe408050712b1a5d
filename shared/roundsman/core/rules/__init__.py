"""The decisions that code makes. Each reads a run, and returns entries for its log.

A function that yields entries reads the run as it goes, so apply each before taking the next.
"""
