"""What the kernel lets us count, found by trying, and how to get the rest."""

import errno
import mmap
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress

from pagelab.host.isolation import topology
from pagelab.host.machine import kernel_setting, this_processor
from pagelab.run.counters.encoding import Event, encode
from pagelab.units import MIB


def performance_cores() -> str:
    """As a list for messages; empty unless the processor is a hybrid."""
    return topology.format_list(topology.performance_cores())


def why_not_on(cores: Iterable[int]) -> str | None:
    """Why counts of a program that may run on these cores would leave out some of its work."""
    large = topology.performance_cores()
    if not large or not (others := set(cores) - large):
        return None
    return (
        f"only this processor's performance cores count TLB events, and the program may run on "
        f"{topology.name_cores(others)}; pass --cores {topology.format_list(large)}"
    )


def why_no_counters() -> str | None:
    """Why not even software events can be counted."""
    error = _refusal(_generic("page-faults", ":u"))
    return why_denied(error, 2, "counting events") if error else None


def why_no_kernel_counts() -> str | None:
    error = _refusal(_generic("page-faults", ":k"))
    return why_denied(error, 1, "counting in the kernel") if error else None


def why_no_hardware() -> str | None:
    instructions = _generic("instructions", ":u")
    absent = _refusal(instructions) is not None
    if not absent and rehearse([instructions])[instructions][0]:
        return None
    problem = "has no hardware counters" if absent else "has hardware counters that count nothing"
    if this_processor().hypervisor:
        return (
            f"this virtual machine {problem}; use bare metal, or have the hypervisor pass the PMU "
            "through (QEMU: -cpu host,pmu=on)"
        )
    return (
        f"this machine {problem}; use a kernel that is newer than the CPU, and stop other profilers"
    )


def why_unsupported(event: Event) -> str | None:
    error = _refusal(event)
    if error is None:
        return None
    return (
        f"the kernel refuses to count {event.label} here ({os.strerror(error.errno or 0)}); "
        "`perf list` shows the events that it has"
    )


def why_denied(error: OSError, level: int, action: str) -> str:
    """Explains the failure of an `action` that needs perf_event_paranoid at `level` or lower."""
    paranoid = kernel_setting("perf_event_paranoid")
    if paranoid is None:
        return f"{action} needs a kernel with CONFIG_PERF_EVENTS; boot one that has it"
    if error.errno == errno.EACCES and paranoid > level:
        return (
            f"{action} is not allowed while kernel.perf_event_paranoid is {paranoid}; run "
            f"`sudo sysctl kernel.perf_event_paranoid={level}`, or run as root"
        )
    cause = f"{action} fails ({os.strerror(error.errno or 0)})"
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return f"{cause}; raise the limit with `ulimit -n`"
    return (
        f"{cause}, as it does where seccomp or a security module forbids perf_event_open; "
        "give a container the capability (docker run --cap-add PERFMON), or run outside it"
    )


def rehearse(events: Iterable[Event]) -> dict[Event, tuple[int, int, int]]:
    """Counts while we touch fresh pages. Gives each event's value, time enabled and running."""
    with ExitStack() as cleanup:
        if cores := topology.performance_cores():
            cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            with suppress(OSError):  # Our cpuset may have none of them.
                os.sched_setaffinity(0, cores)
        counters = {event: cleanup.enter_context(closing(event.open(0))) for event in events}
        with mmap.mmap(-1, MIB) as pages:
            pages.write(bytes(MIB))
        return {event: counter.read() for event, counter in counters.items()}


def _generic(name: str, mode: str) -> Event:
    return Event(name, encode(name), mode)


def _refusal(event: Event) -> OSError | None:
    try:
        event.open(0).close()
    except OSError as error:
        return error
    return None
