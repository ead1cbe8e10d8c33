"""Choosing cores and a NUMA node, and confining a thread to them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.host import numa
from pagelab.host.isolation import topology
from pagelab.host.isolation.topology import format_list, name_cores


class Pinning(BaseModel):
    cpus: list[int]
    #: The only NUMA node that may supply memory.
    node: int | None = None

    def __str__(self) -> str:
        memory = "" if self.node is None else f", with memory from node {self.node}"
        return name_cores(self.cpus) + memory


def choose_pinning(cpus: str | None, node: int | None, avoid: Iterable[int] = ()) -> Pinning | None:
    """`cpus` is a list such as `0-3,8`, `auto` or `auto:N`. A node alone brings its own cores."""
    if cpus is None and node is None:
        return None
    taken = set(avoid)
    if node is not None:
        _require_node(node)
    if cpus is None:
        chosen = _clear_of(taken, _cores_near(node))
        if not chosen:
            raise PagelabError(f"no core of node {node} is free; name cores with --cores")
    elif automatic := re.fullmatch(r"auto(?::\s*0*([1-9]\d{0,5}))?", cpus.strip().lower()):
        chosen = _choose(int(automatic[1] or 1), _cores_near(node) - taken, taken)
    else:
        chosen = _parse_cores(cpus)
        _require_cores(chosen)
        if shared := chosen & taken:
            raise PagelabError(
                f"the server and its client would share {name_cores(shared)}; give each its own"
            )
    return Pinning(cpus=sorted(chosen), node=node)


def other_cores(pinning: Pinning) -> list[int]:
    """Where to run what must not disturb `pinning`; empty if it leaves no core."""
    return sorted(_clear_of(set(pinning.cpus), topology.usable()))


@contextmanager
def pinned(pinning: Pinning | None) -> Iterator[None]:
    """Confines this thread, and so whatever it starts inside the block."""
    with ExitStack() as undo:
        if pinning is not None:
            # The kernel would silently leave out the cores that it cannot give.
            _require_cores(set(pinning.cpus))
            before = os.sched_getaffinity(0)
            try:
                os.sched_setaffinity(0, pinning.cpus)
            except OSError as error:
                raise PagelabError(
                    f"cannot pin to {name_cores(pinning.cpus)}: {error.strerror}; leave out --cores"
                ) from error
            undo.callback(os.sched_setaffinity, 0, before)
            if pinning.node is not None:
                undo.enter_context(numa.bound_to(pinning.node))
        yield


def _parse_cores(text: str) -> set[int]:
    cores: set[int] = set()
    for part in re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", text).strip(", ")):
        span = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5})(?::([1-9]\d*))?)?", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise PagelabError(
                f"cannot read the cores {text!r}; write a list such as 0-3,8, or auto, or auto:4"
            )
        cores.update(range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1)))
    return cores


def _require_cores(cores: set[int]) -> None:
    allowed = topology.permitted()
    choice = f"choose among {format_list(allowed)}"
    if unknown := cores - topology.present():
        raise PagelabError(f"this machine has no {name_cores(unknown)}; {choice}")
    if offline := cores - topology.online():
        raise PagelabError(
            f"cannot use offline {name_cores(offline)}; {choice}, or run "
            f"`sudo chcpu --enable {format_list(offline)}`"
        )
    if forbidden := cores - allowed:
        raise PagelabError(
            f"this process's cpuset forbids {name_cores(forbidden)}; {choice}, or give the "
            "container or job more cores"
        )


def _require_node(node: int) -> None:
    if not (known := topology.nodes()):
        raise PagelabError("this kernel has no NUMA nodes; leave out --node")
    with_memory = topology.nodes_with_memory()
    allowed = numa.in_our_cpuset(with_memory)
    choice = f"choose among {format_list(allowed)}"
    if node not in known:
        raise PagelabError(f"this machine has no NUMA node {node}; {choice}")
    if node not in with_memory:
        raise PagelabError(f"NUMA node {node} has no memory; {choice}")
    if node not in allowed:
        raise PagelabError(f"this process's cpuset forbids the memory of node {node}; {choice}")


def _cores_near(node: int | None) -> set[int]:
    """A node of memory alone, such as CXL's, is as near to one core as to another."""
    own = set() if node is None else topology.nodes()[node]
    return topology.usable() & own if own else topology.usable()


def _clear_of(taken: set[int], cores: set[int]) -> set[int]:
    """The free cores; where possible, only those apart from `taken` that the scheduler balances."""
    free = cores - topology.with_siblings(taken) or cores - taken
    return free - topology.isolated() or free


def _choose(count: int, free: set[int], taken: set[int]) -> set[int]:
    """The best cores of one node and one kind. The load plays no part, so the choice repeats."""
    isolated, small = topology.isolated(), topology.small_cores()
    threads = {cpu: topology.with_siblings([cpu]) for cpu in free}

    def rank(cpu: int, group: set[int]) -> tuple[int, ...]:
        physical = threads[cpu]
        crowding = len(physical & taken) + sum(other < cpu for other in physical & group)
        # High numbers first, since the kernel does its housekeeping on core 0.
        return crowding, not physical <= isolated, -min(physical)

    offers, most = [], 0
    for node, near in (topology.nodes() or {0: free}).items():
        for is_small, kind in enumerate([free & near - small, free & near & small]):
            most = max(most, len(kind))
            for mixing, group in enumerate([kind & isolated, kind - isolated, kind]):
                if len(group) >= count:
                    ranked = sorted((rank(cpu, group), cpu) for cpu in group)[:count]
                    crowded = sum(bool(ranks[0]) for ranks, _ in ranked)
                    merit = (mixing == 2, crowded, mixing, is_small, node)
                    offers.append((merit, {cpu for _, cpu in ranked}))
    if not offers:
        raise PagelabError(
            f"cannot choose {count} of the cores: at most {most} of one node and one kind are "
            "free; ask for fewer, or list them, as in 0-3,8"
        )
    return min(offers, key=lambda offer: offer[0])[1]
