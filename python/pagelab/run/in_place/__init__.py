"""Changing the page size of processes while they run."""
