"""Terabyte runs and guests."""
