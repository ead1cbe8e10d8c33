"""Recorded samples of TLB misses: which functions make them, and where in memory."""

from pagelab.formats.recordings.reading import read_recording
from pagelab.formats.recordings.recording import Recording

__all__ = ["Recording", "read_recording"]
