"""What the built-in toolsets store: memory notes, and where each sandbox is."""
