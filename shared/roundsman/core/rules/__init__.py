"""The decisions that code makes. Each reads a run, and gives entries for its log."""
