"""The energy of a run, from perf's `power` events, with no zone counted twice."""

from collections.abc import Mapping

from pagelab.formats.perf_stat.names import parse_name
from pagelab.formats.readings import Counts

_NAMES = {"pkg": "package", "ram": "dram"}
#: The first that is present is the total: a package holds its cores and graphics, but not DRAM.
_DISJOINT = (("package", "dram"), ("psys",), ("cores", "gpu", "dram"), ("core", "dram"), ("dram",))


def fill_energy(counts: Counts) -> None:
    zones = {}
    for event, reading in counts.events.items():
        name = parse_name(event).event
        if name.startswith("energy_") and reading.unit == "Joules" and reading.value:
            zone = name.removeprefix("energy_")
            zones[_NAMES.get(zone, zone)] = reading.value
    take_zones(counts, zones)


def take_zones(counts: Counts, zones: Mapping[str, float]) -> None:
    if chosen := next((names for names in _DISJOINT if names[0] in zones), None):
        counts.energy_zones = {zone: zones[zone] for zone in chosen if zone in zones}
        counts.energy = round(sum(counts.energy_zones.values()), 6)
        if chosen[0] not in ("package", "psys"):
            counted = " and ".join(counts.energy_zones)
            counts.caveats.append(f"the energy is only that of {counted}; add power/energy-pkg/")
