"""Turns a study's options on cores, servers, counters and threads into its subject."""

import os
import re
from collections.abc import Sequence

from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu, describes
from pagelab.host.isolation import Pinning, choose_pinning, other_cores
from pagelab.host.machine import this_processor
from pagelab.models.samples import INPUTS
from pagelab.run.counters import CounterPlan, plan_counters, why_no_pmu
from pagelab.run.service import Service
from pagelab.timing.subject import Candidate

#: `${threads}` is the shell's.
_PLACEHOLDER = re.compile(r"(?<!\$)\{threads\}")


def describe_service(client: str | None, **rest: str | bool | None) -> Service | None:
    if client is None:
        for name in filter(rest.get, rest):
            raise PagelabError(f"--{name.replace('_', '-')} is for a server; give its --client too")
        return None
    service = Service.model_validate({"client": client, **rest})
    service.check()
    return service


def choose_in_place(wanted: bool | None, service: Service | None, **others: object) -> bool | None:
    """`others` are the options that need a restart for every run."""
    given = next((name for name, value in others.items() if value), None)
    if wanted and not service:
        raise PagelabError("--in-place is for a server; give --client too")
    if wanted and given:
        raise PagelabError(f"--{given} restarts the server for every run; leave out --in-place")
    return wanted if service and not given else False


def choose_counters(
    cpu: Cpu, wanted: bool, is_sliced: bool, pinning: Pinning | None = None
) -> tuple[CounterPlan | None, str | None]:
    """The plan for H, M and C, and why it leaves any of them out."""
    if not wanted:
        return None, "--no-counters was given"
    if reason := why_no_pmu(cpu, pinning.cpus if pinning else None):
        return None, reason
    if is_sliced:
        return None, "--sliced was given, and slices add misses of their own"
    if not describes(cpu, this_processor()):
        return None, f"--cpu asks for the counts of {cpu.name}, which is not this machine's CPU"
    # A trace has only the program's own accesses, so the kernel's are left out here too.
    plan = plan_counters(cpu, [f"{name}:u" for name in INPUTS])
    return plan, next(iter(plan.missing.values()), None)


def thread_counts(counts: Sequence[int], **shell_commands: str | None) -> list[int]:
    ordered = sorted(set(counts))
    if ordered and (len(ordered) < 2 or ordered[0] < 1):
        raise PagelabError("--threads needs two or more different counts from 1 up, as in 1,2,4")
    for name, line in shell_commands.items():
        if ordered and _PLACEHOLDER.search(line or ""):
            raise PagelabError(f"--threads fills in the program's command only, not --{name}")
    return ordered


def with_threads(arguments: list[str], threads: int | None) -> list[str]:
    if threads is None:
        return arguments
    return [_PLACEHOLDER.sub(str(threads), argument) for argument in arguments]


def choose_cores(
    cores: str | None,
    node: int | None,
    client_cores: str | None,
    service: Service | None,
    threads: int | None,
) -> tuple[Pinning | None, Pinning | None]:
    """The program's cores, and its client's."""
    if client_cores and not service:
        raise PagelabError("--client-cores is for a server; give its --client too")
    if threads and (cores or "auto").strip().lower() == "auto":
        cores = f"auto:{threads}"
    try:
        pinning, client_pinning = (
            divide_cores(cores, node, client_cores)
            if service
            else (choose_pinning(cores, node), None)
        )
    except PagelabError as error:
        if threads:
            raise PagelabError(f"--threads takes a core for each thread, but {error}") from error
        raise
    if threads and pinning:
        if len(pinning.cpus) < threads:
            raise PagelabError(
                f"--threads takes a core for each of {threads} threads, but --cores gives "
                f"{len(pinning.cpus)}"
            )
        pinning = Pinning(cpus=pinning.cpus[:threads], node=pinning.node)
    return pinning, client_pinning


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


def thread_sweep(arguments: list[str], counts: list[int]) -> list[Candidate]:
    """`arguments` still have their placeholders."""
    return [
        Candidate(name=f"threads-{count}", command=with_threads(arguments, count), threads=count)
        for count in counts
    ]
