"""Programs that measure Roundsman. docs/performance.md has the method."""
