"""The functions that make the most walks, simulated, for machines that cannot sample.

A trace has no instruction addresses. Cachegrind's simulator has, and caches with 4K lines are
TLBs. It runs inside Callgrind, which adds modules, and keeps a forked child's counts apart.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pagelab.files import require_space, scratch_directory
from pagelab.formats.readings import FunctionMisses
from pagelab.formats.recordings.recording import UNKNOWN, Function, rank_functions
from pagelab.host.cpu import Cpu, TlbArray, holds_4k_loads
from pagelab.layouts.layout import PAGE_4K
from pagelab.run.launch import Command, Unattended, launch
from pagelab.run.program import (
    require_runnable,
    user_environment,
)
from pagelab.sim.tool import Untraceable
from pagelab.sim.valgrind import find_valgrind, flags_of_any_tool

_log = logging.getLogger(__name__)

_FLAGS = (
    "--tool=callgrind --cache-sim=yes "
    "--compress-strings=no --compress-pos=no --dump-line=no --separate-recs=1 --show-below-main=yes"
)
#: Counts are written out and zeroed before these, or the child would repeat its parent's.
_FORKS = ("fork", "fork@*", "__libc_fork", "vfork", "vfork@*", "posix_spawn*")
#: What Valgrind says when it kills a process or keeps one from starting.
_HARM = re.compile("(Process terminating|Can't execute|Unsupported|valgrind: |vex: ).*")
#: Entries and ways of a TLB that only a first touch misses, and of one that holds next to nothing.
_ENDLESS, _NONE = (1 << 16, 8), (2, 2)


def simulated_functions(
    arguments: list[str], cpu: Cpu, streams: Unattended | None = None, top: int = 20
) -> list[FunctionMisses]:
    """Shares of the walks that loads and stores make in user mode, all on 4K pages."""
    return rank_functions(walks_by_function(arguments, cpu, streams), top, "simulated")


def walks_by_function(
    arguments: list[str], cpu: Cpu, streams: Unattended | None = None
) -> Counter[Function]:
    require_runnable(arguments)
    tlbs = {
        # Fetches matter only where they compete for the L2 TLB.
        "I1": (None if cpu.l2_itlb else _geometry(cpu.l1_itlb)) or _ENDLESS,
        "D1": _geometry(cpu.l1_tlb) or _NONE,
        "LL": _geometry(cpu.l2_tlb) or _NONE,
    }
    with scratch_directory() as scratch:
        command = [str(find_valgrind().launcher), *_FLAGS.split(), *flags_of_any_tool()]
        command += [
            f"--{it}={size * PAGE_4K},{ways},{PAGE_4K}" for it, (size, ways) in tlbs.items()
        ]
        command += [f"--dump-before={function}" for function in _FORKS]
        command += [f"--callgrind-out-file={scratch}/counts.%p", f"--log-file={scratch}/said.%p"]
        ended = launch(Command([*command, "--", *arguments], user_environment()), streams)
        require_space(scratch)
        walks = sum(map(_read_counts, scratch.glob("counts.*")), Counter[Function]())
        for log in scratch.glob("said.*"):
            if harm := _HARM.search(log.read_text(errors="replace")):
                raise Untraceable(f"a process came to harm under Valgrind, which said: {harm[0]}")
    if ended.status < 0 or not walks:
        raise Untraceable(
            f"under Valgrind the program {ended.failure or 'left no counts'}, so its functions "
            "cannot be ranked; sample it on a machine with a PMU"
        )
    if ended.failure:
        _log.warning("While its functions were ranked, the program %s.", ended.failure)
    return walks


def _geometry(arrays: Iterable[TlbArray]) -> tuple[int, int] | None:
    """One level's 4K entries and ways, in a number of sets that is a power of two."""
    held = list(filter(holds_4k_loads, arrays))
    entries = sum(array.entries for array in held)
    if entries < 2:
        return None
    sets = 1 << (entries // sum(array.ways for array in held)).bit_length() - 1
    ways = round(entries / sets)
    return sets * ways, ways


def _read_counts(path: Path) -> Counter[Function]:
    walks: Counter[Function] = Counter()
    function = module = UNKNOWN
    columns: list[int] = []
    with path.open(errors="replace") as lines:
        for line in lines:
            if line[0].isdigit():
                counts = line.split()  # Zeros at the end are left out.
                walks[function, module] += sum(
                    int(counts[it]) for it in columns if it < len(counts)
                )
            elif line.startswith("calls="):
                next(lines, None)  # The callee's counts, which it lists itself too.
            elif line.startswith("fn="):
                function = _name(line.removeprefix("fn=")).partition("@")[0]
            elif line.startswith("ob="):
                module = _name(line.removeprefix("ob="))
            elif line.startswith("events:"):
                columns = [line.split().index(event) for event in ("DLmr", "DLmw")]
    return +walks


def _name(text: str) -> str:
    return UNKNOWN if re.fullmatch(r"\?\?\?|0x[0-9a-f]+", text.strip()) else text.strip()
