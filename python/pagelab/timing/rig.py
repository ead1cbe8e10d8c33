"""What surrounds each run of a study: its cores, its client, and the instruments."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field

from pagelab.errors import PagelabError
from pagelab.formats.readings import Reading
from pagelab.formats.recordings import Recording
from pagelab.host.cpu import Cpu
from pagelab.host.isolation import Pinning, Watch, choose_pinning, other_cores, pinned, watching
from pagelab.host.reservation import Need
from pagelab.run.backing import BackingChoice, pages_at_hand
from pagelab.run.counters import CounterPlan, Pass, counting_children, counting_process
from pagelab.run.energy import metering
from pagelab.run.launch import Command, Exit, Unattended, launch
from pagelab.run.output import Output
from pagelab.run.sampling import sampling_children, sampling_process
from pagelab.run.service import Service
from pagelab.run.serving import Serving


@dataclass(frozen=True)
class Rig:
    pinning: Pinning | None = None
    service: Service | None = None
    #: Where a server's client runs.
    client_pinning: Pinning | None = None
    #: For H, M and C in user mode, where a PMU counts them.
    counters: CounterPlan | None = None
    #: Set in a study that sweeps thread counts.
    threads: int | None = None

    @property
    def cpus(self) -> list[int]:
        return self.pinning.cpus if self.pinning else sorted(os.sched_getaffinity(0))

    @property
    def counted(self) -> list[str]:
        return [name.removesuffix(":u") for name in self.counters.sums] if self.counters else []

    @property
    def shares_cores(self) -> bool:
        return self.service is not None and self.client_pinning is None

    @contextmanager
    def pages_for(
        self, needs: dict[int, Need], backing: BackingChoice, reserve: bool
    ) -> Iterator[BackingChoice]:
        """Pages are sought while pinned, so that they are on the program's NUMA node."""
        with ExitStack() as held:
            with pinned(self.pinning):
                chosen = held.enter_context(pages_at_hand(needs, backing, reserve))
            yield chosen


def divide_cores(
    cores: str | None, node: int | None, client_cores: str | None
) -> tuple[Pinning | None, Pinning | None]:
    """A server's cores and its client's. By default the server gets up to half of them."""
    client = choose_pinning(client_cores, None) if client_cores else None
    taken = client.cpus if client else []
    count = max(1, len(os.sched_getaffinity(0)) // 2)
    while True:
        try:
            server = choose_pinning(cores or f"auto:{count}", node, taken)
            break
        except PagelabError:  # One node, or one kind of core, may have fewer.
            if cores or count == 1:
                raise
            count //= 2
    assert server
    if not client and (rest := other_cores(server)):
        client = Pinning(cpus=rest)
    return server, client


@dataclass
class Take:
    """Launches a program once on a rig, and keeps what the instruments read."""

    rig: Rig
    output: Output
    counters: Pass | None = None
    #: Set to sample misses, with this CPU's events.
    sample_on: Cpu | None = None

    readings: dict[str, Reading] = field(default_factory=dict)
    energy: float | None = None
    recording: Recording | None = None
    #: By kind.
    disturbances: dict[str, str] = field(default_factory=dict)
    serving: Serving | None = None
    _watch: Watch | None = None

    def launch(self, command: Command, streams: Unattended | None) -> Exit:
        ended = self._run(command, streams, self._observing)
        measured = (self.serving and self.serving.window) or ended
        if self._watch and not self.rig.shares_cores:
            found = self._watch.disturbances(measured.user_time + measured.system_time)
            self.disturbances = {each.kind: str(each) for each in found}
        return ended

    def launch_traced(
        self, command: Command, streams: Unattended | None, mark: Callable[[], None]
    ) -> Exit:
        """Calls `mark` as a server's client starts, and as it ends."""

        @contextmanager
        def marking(server: int | None) -> Iterator[None]:
            if server:
                mark()
            yield
            if server:
                mark()

        return self._run(command, streams, marking)

    def _run(
        self,
        command: Command,
        streams: Unattended | None,
        around: Callable[[int | None], AbstractContextManager[None]],
    ) -> Exit:
        rig = self.rig
        if rig.service is None:
            with pinned(rig.pinning), around(None):
                return launch(command, streams)
        assert streams
        self.serving = Serving(rig.service, self.output, rig.pinning, rig.client_pinning)
        return self.serving.serve(command, streams, around)

    @contextmanager
    def _observing(self, server: int | None) -> Iterator[None]:
        """Watches a running server, or else what the block starts."""
        counter = sampler = None
        with ExitStack() as instruments:
            if events := self.counters:
                counting = counting_process(server, events) if server else counting_children(events)
                counter = instruments.enter_context(counting)
            if cpu := self.sample_on:
                sampling = sampling_process(server, cpu) if server else sampling_children(cpu)
                sampler = instruments.enter_context(sampling)
            self._watch = instruments.enter_context(watching(self.rig.cpus))
            meter = instruments.enter_context(metering())
            yield
        self.readings = counter.readings if counter else {}
        self.recording = sampler.recording if sampler else None
        self.energy = meter.energy.joules if meter.energy else None
