"""What to run, the one loop that compares runs, its journal and its statistics."""
