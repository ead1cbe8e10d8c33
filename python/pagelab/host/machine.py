"""What this machine is."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.host import hugepages

_SETTINGS = Path("/proc/sys/kernel")


@dataclass(frozen=True)
class Processor:
    name: str
    vendor: str
    family: int
    model: int
    hypervisor: bool


@dataclass(frozen=True)
class Machine:
    """Samples from machines that differ in any of this must not be mixed."""

    processor: Processor
    cpus: int
    kernel: str
    thp: str


def require_supported_platform() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise PagelabError("pagelab runs programs on x86-64 Linux only")


def this_processor() -> Processor:
    first_cpu = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    pairs = (line.partition(":") for line in first_cpu.splitlines())
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    return Processor(
        name=fields.get("model name", "unknown"),
        vendor=fields.get("vendor_id", "unknown"),
        family=int(fields.get("cpu family", 0)),
        model=int(fields.get("model", 0)),
        hypervisor="hypervisor" in fields.get("flags", "").split(),
    )


def kernel_setting(name: str) -> int | None:
    try:
        return int((_SETTINGS / name).read_text())
    except (OSError, ValueError):
        return None


def this_machine() -> Machine:
    cpus = len(os.sched_getaffinity(0))
    return Machine(this_processor(), cpus, platform.release(), hugepages.thp_mode())
