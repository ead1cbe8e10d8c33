"""What in the machine's settings makes timings on some cores vary."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pagelab.host.isolation import topology
from pagelab.host.isolation.topology import CPUS, format_list, name_cores
from pagelab.host.machine import kernel_setting

#: Each switch, with the value that turns turbo off.
_TURBO_SWITCHES = {f"{CPUS}/intel_pstate/no_turbo": "1", f"{CPUS}/cpufreq/boost": "0"}
# Under `userspace` the user has fixed the frequency.
_STEADY_GOVERNORS = ("", "performance", "userspace")


@dataclass(frozen=True)
class Disturbance:
    #: `smt`, `governor`, `turbo`, `isolcpus`, `balancing`, `nodes`, `hybrid`, `numa balancing`,
    #: `steal`, `load` or `sibling load`: the same for one cause, whatever the figures in `problem`.
    kind: str
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


def disturbances(cpus: Iterable[int], node: int | None = None) -> list[Disturbance]:
    """`node` is the one that the program's memory is bound to."""
    cores = set(cpus)
    checks = (_siblings, _governor, _turbo, _isolation, _unlike_cores)
    return [*(found for check in checks for found in check(cores)), *_numa_balancing(node)]


def _numa_balancing(node: int | None) -> Iterator[Disturbance]:
    """The kernel leaves alone the memory that a policy binds."""
    if node is None and len(topology.nodes_with_memory()) > 1 and kernel_setting("numa_balancing"):
        yield Disturbance(
            "numa balancing",
            "automatic NUMA balancing unmaps and moves the program's pages, which adds faults and "
            "TLB misses",
            "pass --node, or run `sudo sysctl kernel.numa_balancing=0`",
        )


def _siblings(cores: set[int]) -> Iterator[Disturbance]:
    switch_off = f"switch SMT off with `echo off | sudo tee /sys/{CPUS}/smt/control`"
    if paired := {cpu for cpu in cores if len(topology.with_siblings([cpu]) & cores) > 1}:
        yield Disturbance(
            "smt",
            f"{name_cores(paired)} include SMT siblings, which share their TLBs",
            f"take one thread of each physical core, as --cores auto:N does, or {switch_off}",
        )
    elif open_to_others := topology.with_siblings(cores) - cores - topology.isolated():
        yield Disturbance(
            "smt",
            f"whatever runs on {name_cores(open_to_others)} shares the program's TLBs through SMT",
            f"run `sudo chcpu --disable {format_list(open_to_others)}`, or {switch_off}",
        )


def _governor(cores: set[int]) -> Iterator[Disturbance]:
    def setting(cpu: int, name: str) -> str:
        return topology.read(f"{CPUS}/cpu{cpu}/cpufreq/scaling_{name}")

    def is_fixed(cpu: int) -> bool:
        return "" != setting(cpu, "min_freq") == setting(cpu, "max_freq")

    governors = {cpu: setting(cpu, "governor") for cpu in cores if not is_fixed(cpu)}
    if varying := {cpu: name for cpu, name in governors.items() if name not in _STEADY_GOVERNORS}:
        yield Disturbance(
            "governor",
            f"the {' and '.join(sorted(set(varying.values())))} governor sets the clock of "
            f"{name_cores(varying)}",
            f"run `sudo cpupower -c {format_list(varying)} frequency-set -g performance`",
        )


def _turbo(_: set[int]) -> Iterator[Disturbance]:
    for switch, off in _TURBO_SWITCHES.items():
        if value := topology.read(switch):
            if value != off:
                yield Disturbance(
                    "turbo",
                    "turbo is on, so the clock follows the temperature and the other cores' load",
                    f"run `echo {off} | sudo tee /sys/{switch}`",
                )
            return


def _isolation(cores: set[int]) -> Iterator[Disturbance]:
    isolated = topology.isolated()
    if shared := cores - isolated:
        remedy = f"boot with `isolcpus={format_list(topology.with_siblings(cores))}`"
        if spare := isolated - cores:
            remedy = f"choose among the isolated {name_cores(spare)}, or {remedy}"
        elif topology.with_siblings(cores) >= topology.online() - isolated:
            remedy = "keep the machine idle, or set some cores aside with `isolcpus` and use those"
        yield Disturbance("isolcpus", f"other tasks may run on {name_cores(shared)}", remedy)
    if len(cores) > 1 and cores & isolated:
        yield Disturbance(
            "balancing",
            f"the scheduler moves no thread to or from the isolated {name_cores(cores & isolated)}"
            ", so the program's threads may crowd on one core",
            "have the program pin each thread, or choose cores that are not isolated",
        )


def _unlike_cores(cores: set[int]) -> Iterator[Disturbance]:
    spanned = [node for node, near in topology.nodes().items() if near & cores]
    if len(spanned) > 1:
        yield Disturbance(
            "nodes",
            f"the cores lie on NUMA nodes {format_list(spanned)}, so some memory is remote",
            "keep to one with --node",
        )
    small = topology.small_cores()
    if cores & small and cores - small:
        yield Disturbance(
            "hybrid",
            "the cores are of two kinds, with different TLBs and speeds",
            f"keep to one, as with --cores {format_list(cores - small)}",
        )
