"""Reads what `perf stat` printed: text, `-x` or `-j`, in any locale."""

from pagelab.formats.perf_stat.counts import parse_perf_stat, read_perf_stat
from pagelab.formats.perf_stat.energy import fill_energy
from pagelab.formats.perf_stat.passes import merge_passes
from pagelab.formats.perf_stat.quantities import quantities_of

__all__ = ["fill_energy", "merge_passes", "parse_perf_stat", "quantities_of", "read_perf_stat"]
