"""How `host` follows from the probe, on stand-in processors and findings."""

import pytest

from pagelab import PagelabError, load_cpu
from pagelab.host import cpu as cpus
from pagelab.host import probe_cache
from pagelab.host.cpu import cpu_for, entries_for_4k, resumed_cpu
from pagelab.host.machine import Processor
from pagelab.host.probe_analysis import Findings
from pagelab.host.probe_cache import keep
from simulated_chase import simulate_chase

ZEN3_GUEST = Processor("", "AuthenticAMD", 0x19, 1, hypervisor=True)
ZEN3 = Processor("", "AuthenticAMD", 0x19, 1, hypervisor=False)
UNKNOWN = Processor("", "GenuineIntel", 99, 1, hypervisor=False)


@pytest.fixture
def probes(monkeypatch, tmp_path):
    """A Zen 3 guest whose probes find splintering and no splintering in turn. Lists them."""
    made = []
    (tmp_path / "boot_id").write_text("first")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cpus, "this_processor", lambda: ZEN3_GUEST)
    monkeypatch.setattr(probe_cache, "_BOOT_ID", tmp_path / "boot_id")
    monkeypatch.setattr(probe_cache, "why_no_thp", lambda: None)
    monkeypatch.setattr(probe_cache, "measure_curves", lambda **how: made.append(how))
    monkeypatch.setattr(probe_cache, "analyse", lambda _: Findings(splinters=len(made) % 2 == 1))
    return made


@pytest.mark.parametrize(
    ("processor", "splinters", "gains"),
    [
        (ZEN3, None, True),
        (ZEN3_GUEST, False, True),
        (ZEN3_GUEST, True, False),
        (ZEN3_GUEST, None, False),
    ],
)
def test_huge_pages_spare_misses_only_where_they_are_known_to_be_whole(processor, splinters, gains):
    host = cpu_for(processor, Findings(splinters=splinters))
    offsets = [page * 4096 for page in range(128)]
    small, huge = (simulate_chase(offsets, host, design).translation for design in ("4k", "2m"))
    assert small > 0
    assert huge == (0 if gains else small)
    assert ("could not tell" in (host.caveat or "")) == (processor.hypervisor and splinters is None)


def test_timings_and_probed_sizes_leave_a_known_processors_preset_alone():
    noisy = Findings(l1_entries=48, l2_entries=4096, l1_miss_ns=2.1, walk_ns=17, splinters=True)
    assert cpu_for(ZEN3_GUEST, noisy) == cpu_for(ZEN3_GUEST, Findings(splinters=True))


@pytest.mark.parametrize("vendor", ["GenuineIntel", "AuthenticAMD", "CentaurHauls"])
@pytest.mark.parametrize("sizes", [(72, 3072), (96, 4096), (128, 1536)])
def test_an_unknown_processor_is_simulated_with_the_probed_sizes(vendor, sizes):
    findings = Findings(l1_entries=sizes[0], l2_entries=sizes[1])
    host = cpu_for(Processor("", vendor, 99, 1, hypervisor=False), findings)
    assert (entries_for_4k(host.l1_tlb), entries_for_4k(host.l2_tlb)) == sizes
    assert type(host).model_validate(host.model_dump()) == host
    assert "the probe measured" in host.caveat
    assert host.events is None


@pytest.mark.parametrize(
    ("processor", "sizes"), [(ZEN3, []), (ZEN3_GUEST, [False]), (UNKNOWN, [True])]
)
def test_host_probes_at_most_once_and_only_for_what_it_lacks(probes, monkeypatch, processor, sizes):
    monkeypatch.setattr(cpus, "this_processor", lambda: processor)
    assert load_cpu("host") == load_cpu("host")
    assert [how["sizes"] for how in probes] == sizes


def test_a_guest_without_huge_pages_is_not_probed(probes, monkeypatch):
    monkeypatch.setattr(probe_cache, "why_no_thp", lambda: "they are off")
    assert "could not tell" in load_cpu("host").caveat
    assert not probes


def test_a_reboot_renews_host_but_not_for_a_resumed_study(probes, tmp_path):
    before = load_cpu("host")
    (tmp_path / "boot_id").write_text("second")
    assert (before.host_pages, load_cpu("host").host_pages) == (4096, 2 << 20)
    assert resumed_cpu("host", before) == before
    assert resumed_cpu("skylake", before) == load_cpu("skylake")
    assert resumed_cpu("host", load_cpu("skylake")) == resumed_cpu("host", None) == load_cpu("host")


@pytest.mark.parametrize("text", ["", "[]", '{"format": "pagelab-probe", "version": 99}'])
def test_a_damaged_cache_is_replaced(probes, tmp_path, text):
    load_cpu("host")
    (kept,) = (tmp_path / "cache/pagelab").iterdir()
    kept.write_text(text)
    assert load_cpu("host") == load_cpu("host")
    assert len(probes) == 2


def test_an_unwritable_cache_costs_one_probe_a_process(probes, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    assert load_cpu("host") == load_cpu("host")
    assert len(probes) == 1


def test_a_probe_that_cannot_tell_erases_no_answer(probes):
    keep(Findings(l1_entries=64, splinters=False))
    assert keep(Findings(l2_entries=2048)) == Findings(
        l1_entries=64, l2_entries=2048, splinters=False
    )
    assert load_cpu("host").host_pages == 2 << 20


def test_a_probe_that_fails_does_not_stop_a_simulation(probes, monkeypatch):
    def fail(**_):
        raise PagelabError("no memory")

    monkeypatch.setattr(probe_cache, "measure_curves", fail)
    assert "could not tell" in load_cpu("host").caveat
