"""What to run: a program as it runs today, and the candidates that change one thing about it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pagelab.host.isolation import Pinning, pinned
from pagelab.host.machine import Machine
from pagelab.host.reservation import Need
from pagelab.layouts.layout import Layout, Pool, Window
from pagelab.layouts.specs import build_layout
from pagelab.run.backing import BackingChoice, pages_at_hand
from pagelab.run.plan import Conditions
from pagelab.run.service import Service
from pagelab.run.verbatim import Verbatim

#: The program as it runs today, without pagelab.
NATIVE = "native"
ALL_4K = "all-4k"
ALL_2M = "all-2m"
ALL_1G = "all-1g"
BASELINES = (NATIVE, ALL_4K, ALL_2M)

#: From the simplest to deploy. Of two candidates that gain about as much, the earlier is advised.
Way = Literal[
    "nothing",
    "glibc tunable",
    "jemalloc option",
    "mimalloc option",
    "JVM flag",
    "PYTHONMALLOC",
    "own candidate",
    "system-wide THP",
    "layout",
]


class Subject(BaseModel):
    """What is run, and where. Runs of different subjects must not share a journal."""

    command: list[Verbatim]
    working_directory: Verbatim
    stdin: Verbatim | None
    prepare: Verbatim | None
    #: The variables that commonly change a program's work or its allocator, and a campaign's.
    environment: dict[str, Verbatim]
    backing: BackingChoice
    strict: bool
    target: Verbatim | None
    bases: dict[Pool, int]
    #: Free memory is touched just before each run.
    warm_memory: bool
    machine: Machine
    pinning: Pinning | None = None
    service: Service | None = None
    client_pinning: Pinning | None = None
    #: Those of H, M and C that the PMU counts.
    counted: list[str] = []
    #: With a sweep of thread counts, the one at which the layouts run.
    threads: int | None = None
    #: The names in `environment` that a campaign set, and that a user's shell therefore lacks.
    chosen_variables: list[str] = []

    @property
    def chosen_environment(self) -> dict[str, str]:
        return {name: it for name, it in self.environment.items() if name in self.chosen_variables}

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.backing, self.strict, self.target)

    @property
    def input_file(self) -> Path | None:
        return Path(self.stdin) if self.stdin else None

    @property
    def cpus(self) -> list[int]:
        return self.pinning.cpus if self.pinning else sorted(os.sched_getaffinity(0))

    def layout(self, windows: Iterable[Window] = ()) -> Layout:
        return Layout(windows, bases=self.bases)

    def baselines(self) -> dict[str, Layout]:
        return {ALL_4K: self.layout(), ALL_2M: build_layout(self.layout(), huge="all")}

    @contextmanager
    def pages_for(self, needs: dict[int, Need], reserve: bool) -> Iterator[BackingChoice]:
        """Pages are sought while pinned, so that they are on the program's NUMA node."""
        with ExitStack() as held:
            with pinned(self.pinning):
                chosen = held.enter_context(pages_at_hand(needs, self.backing, reserve))
            yield chosen


class Candidate(BaseModel):
    """One way to run the subject. With none of its options, it is the program as it runs today."""

    name: str
    way: Way = "nothing"
    variables: dict[str, Verbatim] = {}
    #: In place of the subject's.
    command: list[Verbatim] | None = None
    #: Set if it runs under pagelab, on this layout.
    windows: list[Window] | None = None
    #: Set if it gets only so many of the subject's cores.
    threads: int | None = None

    @classmethod
    def on_layout(cls, name: str, layout: Layout) -> "Candidate":
        return cls(name=name, way="layout", windows=list(layout.windows))
