"""Measures what the simulator's prices are on this machine."""

import math
import mmap
import random
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pagelab._native import Arena
from pagelab.host.cpu import Cpu, entries_for_4k
from pagelab.host.probe import adjacent_offsets
from pagelab.host.probe_analysis import Findings, Latencies
from pagelab.units import KIB, MIB

_PAGE, _LINE = 4 * KIB, 64
_TIMINGS = 3
_LARGEST_CHASE = 16 * MIB
#: In nanoseconds. A line that outlasts the longest is taken to be safe from other machines.
_PAUSES = [round(250_000 * 2 ** (step / 2)) for step in range(15)]
_AGED_PAGES = 256
#: Of memory's latency. After a pause, a load that misses often has to walk through memory too.
_EVICTED = 0.8
_FAULTED_BYTES = 32 * MIB


def measure_latencies(cpu: Cpu, findings: Findings, clock_hz: float, seconds: float) -> Latencies:
    """Each latency's chase stays within the L2 TLB's reach, whose lookups are taken off.

    Page faults are timed for so many seconds.
    """
    cycles_a_nanosecond, l1_entries = clock_hz / 1e9, entries_for_4k(cpu.l1_tlb)
    l1_miss, walk = findings.l1_miss_ns, findings.walk_ns
    lookup = l1_miss * cycles_a_nanosecond if l1_miss else cpu.l2_tlb_latency
    arena = Arena(_LARGEST_CHASE, "4k")

    def cycles(nanoseconds: float, pages: float) -> int:
        lookups = lookup * max(0, 1 - l1_entries / pages)
        return max(1, round(nanoseconds * cycles_a_nanosecond - lookups))

    def chase(size: int) -> int:
        lines = range(0, min(size, _LARGEST_CHASE), _LINE)
        offsets = random.Random(size).sample(lines, len(lines))
        return cycles(min(arena.time_chase(offsets) for _ in range(_TIMINGS)), size / _PAGE)

    def in_last_cache(pause: int) -> int:
        """A large cache keeps part of any cycle, so a few lines are pushed out of it instead."""
        filler = min(2 * cpu.caches[-2:][0].size, _LARGEST_CHASE // 2)
        offsets = adjacent_offsets(_AGED_PAGES)
        return cycles(arena.time_aged_chase(offsets, filler, pause), _AGED_PAGES)

    pages = min(max(8, entries_for_4k(cpu.l2_tlb) // 2), _LARGEST_CHASE // _PAGE)
    memory = cycles(arena.time_flushed_chase(adjacent_offsets(pages)), pages)
    windows = [arena.measure_window(adjacent_offsets(pages)) for _ in range(_TIMINGS)]
    # A busy sibling leaves little of the first cache, and twice its size seldom hits in it.
    sizes = [cpu.caches[0].size // 8, *(it.size * 2 for it in cpu.caches[:-1])]
    caches = list(map(chase, sizes[:-1]))
    last = min(in_last_cache(0) for _ in range(_TIMINGS))
    caches.append(last if last < memory / 2 else cpu.caches[-1].latency)

    def is_evicted_after(pause: int) -> bool:
        return in_last_cache(pause) > _EVICTED * memory

    lifetimes = [next(filter(is_evicted_after, _PAUSES), math.inf) for _ in range(_TIMINGS)]
    # The finding is kept for long, and one of a busy moment would make every walk miss.
    lifetime = max(lifetimes) * cycles_a_nanosecond
    return Latencies(
        caches=caches,
        memory=memory,
        last_cache_lifetime=round(lifetime) if lifetime < math.inf else None,
        l2_tlb=round(lookup),
        walk=round((walk - l1_miss) * cycles_a_nanosecond) if walk and l1_miss else None,
        fault=round(user_time_of_a_fault(seconds) * clock_hz),
        window=max(1, round(statistics.median(windows))),
    )


def user_time_of_a_fault(seconds: float) -> float:
    """The kernel divides a thread's whole life into user and system time, so this starts one."""

    def fault() -> float:
        with mmap.mmap(-1, _FAULTED_BYTES, mmap.MAP_PRIVATE) as memory:
            with suppress(OSError):  # A kernel without huge pages refuses it.
                memory.madvise(mmap.MADV_NOHUGEPAGE)
            end = time.thread_time() + seconds
            while time.thread_time() < end:
                memory[::_PAGE] = bytes(_FAULTED_BYTES // _PAGE)
                memory.madvise(mmap.MADV_DONTNEED)
        usage = resource.getrusage(resource.RUSAGE_THREAD)
        return usage.ru_utime / max(1, usage.ru_minflt)

    with ThreadPoolExecutor() as thread:
        return thread.submit(fault).result()
