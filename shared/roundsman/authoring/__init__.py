"""What users declare: agents, tools, harnesses and scripts."""
