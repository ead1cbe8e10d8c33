"""Layouts: which parts of the pools sit on which page size."""
