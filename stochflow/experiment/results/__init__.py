"""What a run leaves, and the numbers drawn from it."""
