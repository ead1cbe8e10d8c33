"""The energy that the whole machine's packages and memory use, from RAPL."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from pagelab._native import EventCounter
from pagelab.host.isolation import topology
from pagelab.host.machine import this_processor
from pagelab.host.numa import parse_list
from pagelab.run.counters.access import why_denied
from pagelab.threads import in_background

#: No zone draws this much, which bounds how soon its counter can come round.
_MOST_WATTS = 2000
#: No real counter comes round within this many seconds, so polling may be late by as much.
_SAFE_SECONDS = 10
#: Their dies share the package's counter, though Linux 6.10 shows it once for each die.
_ONE_COUNTER_A_PACKAGE = ("AuthenticAMD", "HygonGenuine")
_ZONE_FOLDERS = "class/powercap/intel-rapl:*"
#: Docker and Podman mount an empty folder over what the links in that class point to.
_MASKED = (
    "this container hides /sys/devices/virtual/powercap; run outside it, or start it with "
    "`--security-opt systempaths=unconfined` (Podman: `unmask=/sys/devices/virtual/powercap`)"
)
_POWER_PMU = "bus/event_source/devices/power"
_PERF_ZONES = {"pkg": "package", "ram": "dram", "psys": "psys"}

_Source = Literal["powercap", "perf"]


@dataclass(frozen=True)
class Energy:
    """Measured for the whole machine, so it includes other programs and idle cores."""

    joules: float
    #: What `joules` is the sum of, such as `package-0` and `package-0/dram`.
    zones: dict[str, float]
    source: _Source


@dataclass
class Meter:
    """Once the block has ended, it has either the energy or the reason for none."""

    energy: Energy | None = None
    missing: str | None = None


class _NoEnergy(Exception):
    pass


@dataclass
class _Zone:
    name: str
    read: Callable[[], int]
    joules_a_unit: float
    #: The value at which `read` starts again from 0.
    range: int = 1 << 64
    units: int = 0
    _last: int = field(init=False)
    _polled_at: float = field(init=False)

    def __post_init__(self) -> None:
        self._polled_at, self._last = _seconds_since_boot(), self.read()

    @property
    def shortest_round(self) -> float:
        return self.range * self.joules_a_unit / _MOST_WATTS

    def poll(self) -> None:
        value, now = self.read(), _seconds_since_boot()
        gain, seconds = (value - self._last) % self.range, now - self._polled_at
        if seconds > max(self.shortest_round, _SAFE_SECONDS):
            raise _NoEnergy(
                f"pagelab was stopped for {seconds:.0f} s, in which the energy counter of "
                f"{self.name} may have come round; measure again"
            )
        most_joules = _MOST_WATTS * max(seconds, _SAFE_SECONDS)
        if value < self._last and gain * self.joules_a_unit > most_joules:
            raise _NoEnergy(f"the energy counter of {self.name} was set back; measure again")
        self.units += gain
        self._polled_at, self._last = now, value


@contextmanager
def metering() -> Iterator[Meter]:
    meter = Meter()
    with ExitStack() as cleanup:
        try:
            source, zones = _open_zones(cleanup)
        except _NoEnergy as reason:
            meter.missing, zones = str(reason), []
        if not zones:
            yield meter
            return
        with _polling(zones, meter):
            yield meter
    if meter.missing:
        return
    # A memory zone that stands still is common, and is left out.
    joules = {zone.name: zone.units * zone.joules_a_unit for zone in zones if zone.units}
    still = [it.name for it in zones if not it.units and not it.name.endswith("dram")]
    if still or not joules:
        meter.missing = (
            f"the energy counter of {(still or ['dram'])[0]} did not move: the run was too short, "
            "or firmware or a hypervisor hides it"
        )
    else:
        meter.energy = Energy(sum(joules.values()), joules, source)


def why_no_energy() -> str | None:
    with ExitStack() as cleanup:
        try:
            _open_zones(cleanup)
        except _NoEnergy as reason:
            return str(reason)
    return None


def _polling(zones: list[_Zone], meter: Meter) -> AbstractContextManager[None]:
    seconds = min(_SAFE_SECONDS, *(zone.shortest_round for zone in zones)) / 2

    def poll(finished: threading.Event) -> None:
        try:
            while True:
                is_last = finished.wait(seconds)
                for zone in zones:
                    zone.poll()
                if is_last:
                    return
        except _NoEnergy as reason:
            meter.missing = str(reason)
        except (OSError, ValueError) as error:
            meter.missing = f"an energy counter could no longer be read: {error}"

    return in_background(poll)


def _open_zones(cleanup: ExitStack) -> tuple[_Source, list[_Zone]]:
    reasons = []
    try:
        if zones := _powercap_zones():
            return "powercap", zones
    except PermissionError:
        reasons.append(
            "only root may read the energy counters; run as root, or run "
            "`sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj`"
        )
    except (OSError, ValueError) as error:
        is_masked = not all(it.exists() for it in topology.sysfs().glob(_ZONE_FOLDERS))
        unreadable = f"powercap's energy counters cannot be read ({error}); use bare metal"
        reasons.append(_MASKED if is_masked else unreadable)
    try:
        if zones := _perf_zones(cleanup):
            return "perf", zones
    except OSError as error:
        reasons.append(why_denied(error, 0, "reading perf's energy events"))
    except ValueError as error:
        reasons.append(f"perf's energy events are described in an unknown way ({error})")
    if reasons:
        raise _NoEnergy(reasons[0])
    if this_processor().hypervisor:
        raise _NoEnergy("this virtual machine has no energy counters (RAPL); use bare metal")
    raise _NoEnergy(
        "this machine shows no energy counters (RAPL); run `sudo modprobe intel_rapl_msr`, "
        "which serves AMD too, or let a container see /sys/devices/virtual/powercap"
    )


def _powercap_zones() -> list[_Zone]:
    """Packages hold `core` and `uncore`, `psys` holds packages, and the MMIO zones repeat them."""
    folders: dict[str, Path] = {}
    for folder in sorted(topology.sysfs().glob(_ZONE_FOLDERS)):
        name = (folder / "name").read_text().strip()
        if folder.name.count(":") > 1:
            parent = folder.with_name(folder.name.rpartition(":")[0])
            name = f"{(parent / 'name').read_text().strip()}/{name}"
        if "-die-" in name and this_processor().vendor in _ONE_COUNTER_A_PACKAGE:
            name = re.sub(r"-die-\d+", "", name)
        folders.setdefault(name, folder)
    return [
        _Zone(
            name,
            partial(_number, folders[name] / "energy_uj"),
            1e-6,
            _number(folders[name] / "max_energy_range_uj", least=1),
        )
        for name in _disjoint(list(folders))
    ]


def _perf_zones(cleanup: ExitStack) -> list[_Zone]:
    """The kernel widens these counters itself. `cpumask` has one CPU of each package or die."""
    events = {
        zone: f"{_POWER_PMU}/events/energy-{event}"
        for event, zone in _PERF_ZONES.items()
        if topology.read(f"{_POWER_PMU}/events/energy-{event}")
    }
    cpus = sorted(parse_list(topology.read(f"{_POWER_PMU}/cpumask")))
    if cpus and this_processor().vendor in _ONE_COUNTER_A_PACKAGE:
        cpus = list({_package_of(cpu): cpu for cpu in cpus}.values())
    zones = []
    for zone in _disjoint(list(events)):
        pmu = int(topology.read(f"{_POWER_PMU}/type"))
        config = int(topology.read(events[zone]).removeprefix("event="), 0)
        scale = float(topology.read(f"{events[zone]}.scale"))
        for number, cpu in enumerate(cpus[:1] if zone == "psys" else cpus):
            counter = EventCounter(pmu, [config, 0, 0], user=True, kernel=True, cpu=cpu)
            cleanup.enter_context(closing(counter))
            name = {"package": f"package-{number}", "dram": f"package-{number}/dram"}.get(zone)
            zones.append(_Zone(name or zone, partial(_value, counter), scale))
    return zones


def _package_of(cpu: int) -> int:
    return int(topology.read(f"{topology.CPUS}/cpu{cpu}/topology/physical_package_id"))


def _disjoint(names: list[str]) -> list[str]:
    packages = [name for name in names if re.fullmatch(r"package[^/]*", name)]
    if packages:
        return packages + [name for name in names if name.endswith("dram")]
    return [name for name in names if name.startswith("psys")][:1]


def _number(path: Path, least: int = 0) -> int:
    if (number := int(path.read_text())) < least:
        raise ValueError(f"{path} holds {number}")
    return number


def _seconds_since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _value(counter: EventCounter) -> int:
    return counter.read()[0]
