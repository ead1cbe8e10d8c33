"""What to run: a program as it runs today, and the candidates that change one thing about it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PrivateAttr

from pagelab.host.hugepages import free_hugetlb_pages
from pagelab.host.isolation import Pinning, pinned
from pagelab.host.machine import Machine
from pagelab.host.reservation import Need, reserved
from pagelab.host.settings import switched
from pagelab.layouts.layout import PAGE_2M, Layout, Pool, Window
from pagelab.layouts.specs import build_layout
from pagelab.run.backing import BackingChoice, page_needs, pages_at_hand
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
    "server setting",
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
    #: Set while each run is to reserve the 2M pages that it takes.
    _reserves: bool = PrivateAttr(default=False)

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
        """Checks that the pages can be had. Only 1G ones, which are hard to get, are held: a
        program that takes 2M pages when it finds some would take ours in its baselines too."""
        had_reserved = self._reserves
        with ExitStack() as held:
            # Pages are sought while pinned, so that they are on the program's NUMA node.
            with pinned(self.pinning):
                large = {size: need for size, need in needs.items() if size != PAGE_2M}
                held.enter_context(reserved(large if reserve else {}))
                with pages_at_hand(needs, self.backing, reserve) as chosen:
                    self._reserves |= reserve
            try:
                yield chosen
            finally:
                self._reserves = had_reserved

    def can_have_hugetlb(self, pages: int) -> bool:
        with self._reserving(Need(pages, is_open_ended=False)), pinned(self.pinning):
            return free_hugetlb_pages(PAGE_2M) >= pages

    @contextmanager
    def machine_for(self, candidate: "Candidate") -> Iterator[None]:
        """Gives one run the hugetlb pages and the system's settings that its candidate needs."""
        need = None
        if candidate.windows is not None:
            need = page_needs(self.layout(candidate.windows)).get(PAGE_2M)
        elif candidate.takes_hugetlb(self.machine):
            need = Need(candidate.hugetlb_pages or 1, is_open_ended=True)
        with self._reserving(need), switched(candidate.system):
            yield

    @contextmanager
    def _reserving(self, need: Need | None) -> Iterator[None]:
        with ExitStack() as held:
            if need and self._reserves:
                with pinned(self.pinning):
                    held.enter_context(reserved({PAGE_2M: need}, is_quiet=True))
            yield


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
    #: Set if it is a server's setting that takes hugetlb pages of 2M; 0 if their number is unknown.
    hugetlb_pages: int | None = None
    #: How a server's setting is made to last.
    setting: str | None = None
    #: Values for files under /sys/kernel/mm/transparent_hugepage.
    system: dict[str, str] = {}
    #: Its `windows` are run in place of its `command`, whose change they make in another way.
    is_stand_in: bool = False

    def takes_hugetlb(self, machine: Machine) -> bool:
        """Whether the program itself may ask for such pages."""
        lacks_thp = machine.thp == "never" and self.way not in ("nothing", "system-wide THP")
        return self.hugetlb_pages is not None or self.way == "own candidate" or lacks_thp

    @property
    def has_files(self) -> bool:
        return any(it.pool == "file" for it in self.windows or ())

    @property
    def needs_machine(self) -> bool:
        return bool(self.system or self.hugetlb_pages is not None or self.has_files)

    @classmethod
    def on_layout(cls, name: str, layout: Layout) -> "Candidate":
        return cls(name=name, way="layout", windows=list(layout.windows))
