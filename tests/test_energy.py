"""Energy, on stand-ins for sysfs."""

import os
import queue
import sys
import time
from dataclasses import replace

import pytest

from pagelab.host.machine import this_processor
from pagelab.run import energy
from pagelab.run.energy import metering, why_no_energy
from support import output_of

#: The range of a real package's counter.
JOULES = 262_143
SERVER = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:1:0": "dram",
}
LAPTOP = {
    "intel-rapl-mmio:0": "package-0",
    "intel-rapl-mmio:0:0": "dram",
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "uncore",
    "intel-rapl:0:2": "dram",
    "intel-rapl:1": "psys",
}
DIES = {
    "intel-rapl:0": "package-0-die-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:1": "package-0-die-1",
    "intel-rapl:a": "package-1-die-0",
}


class Sysfs:
    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "new").write_text(f"{text}\n")
        (self.root / "new").replace(path)  # The kernel never shows half a number.

    def add_zones(self, zones, wraps_at=JOULES, start=0):
        for folder, name in zones.items():
            self.write(f"class/powercap/{folder}/name", name)
            self.write(f"class/powercap/{folder}/max_energy_range_uj", wraps_at * 10**6)
            self.show(folder, start)

    def show(self, folder, joules):
        self.write(f"class/powercap/{folder}/energy_uj", joules * 10**6)


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setenv("PAGELAB_SYSFS", str(tmp_path))
    return Sysfs(tmp_path)


def pretend(monkeypatch, **traits):
    monkeypatch.setattr(energy, "this_processor", lambda: replace(this_processor(), **traits))


def test_two_wraps_are_crossed_each_at_its_own_zones_range(sysfs, monkeypatch):
    ranges = {"intel-rapl:0": 40, "intel-rapl:0:0": 25}
    watts = {"intel-rapl:0": 17, "intel-rapl:0:0": 9}
    for folder, wraps_at in ranges.items():
        sysfs.add_zones({folder: SERVER[folder]}, wraps_at, start=20)
    seen, read = queue.SimpleQueue(), energy._number

    def read_and_tell(path, least=0):
        number = read(path, least)
        seen.put((path.parent.name, number))
        return number

    monkeypatch.setattr(energy, "_number", read_and_tell)
    with metering() as meter:
        for second in range(1, 6):
            for folder, wraps_at in ranges.items():
                joules = (20 + second * watts[folder]) % wraps_at
                sysfs.show(folder, joules)
                while seen.get(timeout=60) != (folder, joules * 10**6):
                    pass
    assert [(20 + 5 * watts[it]) // ranges[it] for it in ranges] == [2, 2]
    assert meter.energy.zones == pytest.approx({"package-0": 85, "package-0/dram": 45})
    assert (meter.energy.joules, meter.energy.source) == (pytest.approx(130), "powercap")


@pytest.mark.parametrize(
    ("vendor", "zones", "counted"),
    [
        (
            "GenuineIntel",
            SERVER,
            {"package-0": 1, "package-0/dram": 2, "package-1": 4, "package-1/dram": 8},
        ),
        ("GenuineIntel", LAPTOP, {"package-0": 4, "package-0/dram": 32}),
        ("GenuineIntel", {"intel-rapl:0": "psys", "intel-rapl:1": "package-0"}, {"package-0": 2}),
        ("GenuineIntel", {"intel-rapl:0": "psys"}, {"psys": 1}),
        ("GenuineIntel", DIES, {"package-0-die-0": 1, "package-0-die-1": 4, "package-1-die-0": 8}),
        ("AuthenticAMD", DIES, {"package-0": 1, "package-1": 8}),
    ],
)
def test_no_zone_is_counted_twice(sysfs, monkeypatch, vendor, zones, counted):
    pretend(monkeypatch, vendor=vendor)
    sysfs.add_zones(zones)
    assert why_no_energy() is None
    with metering() as meter:
        for number, folder in enumerate(zones):
            sysfs.show(folder, 2**number)
    assert meter.energy.zones == pytest.approx(counted)
    assert meter.energy.joules == pytest.approx(sum(counted.values()))


def test_memory_may_stand_still_but_a_package_may_not(sysfs):
    sysfs.add_zones(SERVER, start=JOULES - 1)
    with metering() as meter:
        sysfs.show("intel-rapl:0", 2)
        sysfs.show("intel-rapl:1", 4)
    assert meter.energy.zones == pytest.approx({"package-0": 3, "package-1": 5})
    with metering() as meter:
        sysfs.show("intel-rapl:0", 9)
    assert meter.energy is None
    assert "package-1 did not move" in meter.missing


def test_a_counter_that_is_set_back_is_no_wrap(sysfs):
    sysfs.add_zones({"intel-rapl:0": "package-0"}, start=5000)
    with metering() as meter:
        sysfs.show("intel-rapl:0", 3)
    assert meter.energy is None
    assert "was set back" in meter.missing


def test_a_stop_that_could_hide_a_wrap_gives_no_energy(sysfs, monkeypatch):
    sysfs.add_zones({"intel-rapl:0": "package-0"})
    with metering() as meter:
        sysfs.show("intel-rapl:0", 3)
        later = energy._seconds_since_boot() + 3600
        monkeypatch.setattr(energy, "_seconds_since_boot", lambda: later)
    assert meter.energy is None
    assert "may have come round" in meter.missing


@pytest.mark.parametrize(
    ("name", "text"), [("energy_uj", ""), ("energy_uj", None), ("max_energy_range_uj", "0")]
)
def test_one_unreadable_zone_gives_a_reason_and_no_partial_sum(sysfs, name, text):
    sysfs.add_zones(SERVER)
    with metering() as midway:
        for folder in SERVER:
            sysfs.show(folder, 1)
        sysfs.write(f"class/powercap/intel-rapl:1/{name}", text)
        if text is None:
            (sysfs.root / "class/powercap/intel-rapl:1" / name).unlink()
    with metering() as meter:
        sysfs.show("intel-rapl:0", 2)
    assert (midway.energy is None) == (name == "energy_uj")
    assert meter.energy is None
    assert "cannot be read" in meter.missing
    assert why_no_energy() == meter.missing


def test_a_container_that_masks_powercap_is_told_how_to_see_it(sysfs):
    (sysfs.root / "class/powercap").mkdir(parents=True)
    (sysfs.root / "devices/virtual/powercap").mkdir(parents=True)
    target = "../../devices/virtual/powercap/intel-rapl/intel-rapl:0"
    (sysfs.root / "class/powercap/intel-rapl:0").symlink_to(target)
    assert "systempaths=unconfined" in why_no_energy()
    assert "bare metal" not in why_no_energy()


@pytest.mark.parametrize(("hypervisor", "remedy"), [(True, "bare metal"), (False, "modprobe")])
def test_a_machine_without_rapl_says_how_to_get_it(sysfs, monkeypatch, hypervisor, remedy):
    pretend(monkeypatch, hypervisor=hypervisor)
    with metering() as meter:
        pass
    assert meter.energy is None
    assert remedy in meter.missing


def test_another_user_is_told_how_to_read_the_counters(unprivileged):
    folder, options = unprivileged
    Sysfs(folder).add_zones(SERVER)
    for counter in folder.glob("class/powercap/*/energy_uj"):
        counter.chmod(0)
    options["env"]["PAGELAB_SYSFS"] = str(folder)
    source = "from pagelab.run.energy import why_no_energy; print(why_no_energy())"
    said = output_of([*options.pop("prefix", []), sys.executable, "-c", source], **options)
    assert "only root may read the energy counters" in said


@pytest.mark.parametrize("vendor", ["GenuineIntel", "AuthenticAMD"])
def test_perfs_events_serve_where_powercap_does_not(sysfs, monkeypatch, vendor):
    """Each zone is a CPU's clock, so its scale makes it a steady number of watts."""
    pretend(monkeypatch, vendor=vendor)
    cpus = sorted(os.sched_getaffinity(0))[:2]
    power = "bus/event_source/devices/power"
    sysfs.write(f"{power}/type", 1)
    sysfs.write(f"{power}/cpumask", ",".join(map(str, cpus)))
    for cpu in cpus:
        sysfs.write(f"devices/system/cpu/cpu{cpu}/topology/physical_package_id", 0)
    for event, watts in {"pkg": 100, "ram": 20, "cores": 80, "psys": 500}.items():
        sysfs.write(f"{power}/events/energy-{event}", "event=0x00")
        sysfs.write(f"{power}/events/energy-{event}.scale", watts * 1e-9)
    if "reading perf's energy events" in (why_no_energy() or "") and os.geteuid():
        pytest.skip("needs the privilege to count whole CPUs")
    started = time.perf_counter()
    with metering() as meter:
        time.sleep(0.05)
    longest = time.perf_counter() - started
    counters = len(cpus) if vendor == "GenuineIntel" else 1
    assert (meter.energy.source, len(meter.energy.zones)) == ("perf", 2 * counters)
    assert 0.05 * 0.95 < meter.energy.joules / (120 * counters) < longest * 1.05


def test_real_rapl_shows_a_power_that_a_machine_can_draw():
    if reason := why_no_energy():
        pytest.skip(reason)
    started = time.perf_counter()
    with metering() as meter:
        time.sleep(0.1)
    if this_processor().hypervisor and meter.missing:
        pytest.skip(meter.missing)
    assert 0.05 < meter.energy.joules / (time.perf_counter() - started) < 10_000
