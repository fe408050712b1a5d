"""What a long queue, a full worker and a finished run cost."""
