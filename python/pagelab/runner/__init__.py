"""A study's directory, its repeat loop, and what its runs add up to."""
