"""Sampling the TLB misses of what we spawn, or of a running process."""

import errno
import json
import os
import re
import resource
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.formats.recordings.profile import RECORD_COMMAND, Profile, skid_caveat
from pagelab.formats.recordings.recording import Recording
from pagelab.host.cpu import Cpu
from pagelab.host.events import Events
from pagelab.host.numa import parse_list
from pagelab.run.counters import encode, events_here, why_no_counters
from pagelab.run.counters.access import performance_cores, why_denied, why_no_hardware, why_not_on
from pagelab.run.processes import threads_under

#: A prime, so that samples do not keep step with a loop.
_PERIOD = 2003
_DENIED = (errno.EACCES, errno.EPERM)
#: How the kernel refuses a precision that the PMU lacks.
_IMPRECISE = (errno.EOPNOTSUPP, errno.EINVAL)
_ELSEWHERE = f"or import a recording made with {RECORD_COMMAND}"


@dataclass(frozen=True)
class _Setup:
    """The best that this machine and this user can sample."""

    events: list[dict[str, int | str]]
    precision: int
    kernel: bool
    is_exact: bool
    why_no_addresses: str | None

    def start(self, cpus: list[int], threads: dict[int, list[int]]) -> _native.Sampling:
        request = {"events": self.events, "precision": self.precision, "kernel": self.kernel}
        where = {"cpus": cpus, "processes": list(threads.items()), "root": _root(threads)}
        return _native.Sampling(json.dumps(request | where))

    def recording(self, profile: Profile, cores: set[int]) -> Recording:
        caveats = [] if self.is_exact else [skid_caveat(profile.events)]
        if not self.kernel:
            caveats.append(
                "Only user mode was sampled; for the kernel's functions, run as root or set "
                "kernel.perf_event_paranoid to 1."
            )
        if why_not_on(cores):
            large = performance_cores()
            caveats.append(f"Only the performance cores were sampled; pass --cores {large}.")
        groups = list(profile.groups.values())
        if self.why_no_addresses:
            for group in groups:
                group.regions.clear()
        no_address = (
            self.why_no_addresses or f"no sample had a data address; use a trace, {_ELSEWHERE}"
        )
        return profile.recording(groups, profile.events, no_address, caveats)


class Sampler:
    #: Set when the block ends.
    recording: Recording


def why_no_sampling(cpu: Cpu | None = None, addresses: bool = False) -> str | None:
    """Why the functions that miss, or with `addresses` the regions too, cannot be sampled here."""
    try:
        setup = _find_setup(cpu)
    except PagelabError as error:
        return str(error)
    return setup.why_no_addresses if addresses else None


def sampling_children(cpu: Cpu | None = None) -> AbstractContextManager[Sampler]:
    """Samples whatever this thread spawns inside the block, from its exec."""
    return _sampling(cpu, None)


def sampling_process(pid: int, cpu: Cpu | None = None) -> AbstractContextManager[Sampler]:
    """Samples a running process, with its threads and descendants, inside the block."""
    return _sampling(cpu, pid)


@contextmanager
def _sampling(cpu: Cpu | None, pid: int | None) -> Iterator[Sampler]:
    setup = _find_setup(cpu)
    try:
        cores = os.sched_getaffinity(pid or 0)
        with _all_open_files():
            running = setup.start(_cpus(), {} if pid is None else _threads(pid))
    except OSError as error:
        raise PagelabError(_explain(error, pid)) from error
    sampler = Sampler()
    try:
        yield sampler
    finally:
        profile = running.finish()
    sampler.recording = setup.recording(Profile.from_native(profile), cores)


def _find_setup(cpu: Cpu | None) -> _Setup:
    table = events_here(cpu) or Events()
    walks = table.terms("walks") or {}
    names = table.precise or (list(walks) if all(it == 1 for it in walks.values()) else [])
    if not names:
        raise PagelabError(
            f"no event is known for TLB misses here; name one in a CPU file, {_ELSEWHERE}"
        )
    events = [_event(name, table) for name in names]
    is_software = all(encode(name, table).is_software for name in names)
    if not is_software and (no_hardware := why_no_counters() or why_no_hardware()):
        raise PagelabError(f"{no_hardware}, {_ELSEWHERE}")
    precisions = (2, 1, 0) if table.precise and not is_software else (0,)
    for kernel, precision in product((True, False), precisions):
        is_exact = is_software or precision > 0
        has_addresses = is_exact and table.data_addresses
        reason = (
            f"samples of {names[0]} have no data addresses here; use a trace, or import a "
            f"recording made with {RECORD_COMMAND}"
        )
        setup = _Setup(events, precision, kernel, is_exact, None if has_addresses else reason)
        try:
            setup.start(_cpus()[:1], {})
        except OSError as error:
            refusal = error
            if error.errno not in _DENIED + _IMPRECISE:
                break
        else:
            return setup
    raise PagelabError(_explain(refusal, None)) from refusal


def _event(name: str, table: Events) -> dict[str, int | str]:
    code = encode(name, table)
    period = 1 if code.is_software else _PERIOD
    return {"name": name, "period": period, **code._asdict()}


def _explain(error: OSError, pid: int | None) -> str:
    if error.errno == errno.ESRCH:
        return f"no process has the ID {pid}; check that it is still running"
    if error.errno == errno.EMFILE:
        return "sampling needs a file for each event, thread and CPU; raise `ulimit -Hn`"
    if error.errno in _DENIED and pid is not None:
        return f"this user may not sample process {pid}; run as its owner, or as root"
    if error.errno in _DENIED:
        return why_denied(error, 2, "sampling")
    return (
        f"the kernel refuses to sample this CPU's TLB misses ({os.strerror(error.errno or 0)}); "
        f"use bare metal, {_ELSEWHERE}"
    )


def _cpus() -> list[int]:
    online = Path("/sys/devices/system/cpu/online").read_text()
    return sorted(parse_list(online) & parse_list(performance_cores() or online))


def _threads(pid: int) -> dict[int, list[int]]:
    """By process, with `pid` first."""
    threads: dict[int, list[int]] = {pid: []}
    for thread in threads_under(pid):
        with suppress(OSError):
            status = Path(f"/proc/{thread}/status").read_bytes()
            process = int(re.findall(rb"\nTgid:\s*(\d+)", status)[0])
            threads.setdefault(process, []).append(thread)
    return threads


def _root(threads: dict[int, list[int]]) -> str:
    """Where a process's files are, which in a container is not where ours are."""
    for pid in list(threads)[:1]:
        with suppress(OSError):
            if not Path(f"/proc/{pid}/ns/mnt").samefile("/proc/self/ns/mnt"):
                return f"/proc/{pid}/root"
    return "/"


@contextmanager
def _all_open_files() -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
