"""Sampled TLB misses, live or from a recording: which functions make them, and where in memory."""

from pagelab.measure.sampling.live import sampling_children, sampling_process, why_no_sampling
from pagelab.measure.sampling.reading import read_recording
from pagelab.measure.sampling.recording import Recording

__all__ = [
    "Recording",
    "read_recording",
    "sampling_children",
    "sampling_process",
    "why_no_sampling",
]
