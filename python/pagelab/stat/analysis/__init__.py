"""The scale-out paper's analysis of the MMU, from plain counts."""
