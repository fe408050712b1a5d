"""What it costs to run an agent that was written for another framework."""
