"""Pinning, against the kernel; the choice of cores and the warnings, on stand-in machines."""

import json
import os
import re
from types import SimpleNamespace

import pytest

from pagelab import PagelabError
from pagelab.host import numa
from pagelab.host.isolation import (
    choose_pinning,
    disturbances,
    load,
    other_cores,
    pinned,
    topology,
    watching,
)
from support import error_of, output_of, pagelab

CPU = "devices/system/cpu"
ASKS_THE_KERNEL = "grep Cpus_allowed_list /proc/self/status; cat /proc/self/numa_maps"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Two nodes of four cores with SMT: N and N+8 are siblings. Returns a writer of more files."""

    def write(files, affinity=None, cpuset=None):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        if affinity:
            monkeypatch.setattr(os, "sched_getaffinity", lambda _: numa.parse_list(affinity))
        if cpuset:
            monkeypatch.setattr(topology, "permitted", lambda: numa.parse_list(cpuset))

    monkeypatch.setenv("PAGELAB_SYSFS", str(tmp_path))
    monkeypatch.setattr(numa, "_SELF", tmp_path)
    monkeypatch.setattr(load, "STAT", tmp_path / "stat")
    monkeypatch.setattr("pagelab.host.machine._SETTINGS", tmp_path)
    nodes = {"online": "0-4", "has_memory": "0-2,4", "node0/cpulist": "0-3,8-11"}
    nodes |= {"node1/cpulist": "4-7,12-15"}
    write({f"devices/system/node/{name}": text for name, text in nodes.items()})
    write({f"{CPU}/online": "0-15", f"{CPU}/present": "0-16", "status": "Mems_allowed_list:\t0-3"})
    siblings = {cpu: f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)}
    lists = {f"{CPU}/cpu{it}/topology/thread_siblings_list": siblings[it] for it in siblings}
    write(lists, affinity="0-15", cpuset="0-15")
    return write


def cores(text, node=None, avoid=()):
    return choose_pinning(text, node, avoid).cpus


def usable_node():
    try:
        node = (numa.allowed_nodes() or [0])[0]
        with pinned(choose_pinning(None, node)):
            return node
    except PagelabError as error:
        pytest.skip(str(error))


def test_children_inherit_the_pinning_and_it_is_put_back():
    def seen_by_a_child():
        text = output_of(["sh", "-c", ASKS_THE_KERNEL])
        return text.split()[1], text.split()[3]

    node, before, core = usable_node(), seen_by_a_child(), max(os.sched_getaffinity(0))
    with pinned(choose_pinning(str(core), node)):
        assert seen_by_a_child() == (str(core), f"bind:{node}")
        # As with isolcpus, the mask lacks cores that may still be chosen.
        with pinned(choose_pinning(before[0], None)):
            assert seen_by_a_child()[0] == before[0]
        assert seen_by_a_child()[0] == str(core)
    assert seen_by_a_child() == before


def test_run_pins_for_a_user_without_privileges(unprivileged):
    (folder, options), node = unprivileged, usable_node()
    command = ["run", "--cores", "auto", "--node", node, "--json", folder / "run.json"]
    done = pagelab(*command, "--", "sh", "-c", ASKS_THE_KERNEL, **options)
    result = json.loads((folder / "run.json").read_text())
    assert done.stdout.split()[1:4:2] == [str(*result["cores"]), f"bind:{node}"]
    assert all(f"warning: {it}" in done.stderr for it in result["disturbances"])
    assert "no core 99999" in error_of("run", "--cores", "99999", "--", "true")


def test_lists_and_nodes(machine):
    assert choose_pinning(None, None) is None
    assert cores("8, 0-2,1") == [0, 1, 2, 8]
    assert cores("0-6:3") == [0, 3, 6]
    assert cores(None, 1) == [4, 5, 6, 7, 12, 13, 14, 15]
    assert len(cores(None, 2)) == 16


@pytest.mark.parametrize(
    ("text", "node", "message"),
    [
        *((text, None, "write a list such as") for text in ("", "3-1", "-1", "auto:0", "a", "1.5")),
        ("17", None, "no core 17; choose among 0-13"),
        ("16", None, "offline core 16.*chcpu"),
        ("13-15", None, "cpuset forbids cores 14-15"),
        ("auto:9", None, "at most 8"),
        ("5", None, "share core 5"),
        (None, -1, "no NUMA node -1; choose among 0-2"),
        (None, 3, "no memory"),
        (None, 4, "cpuset forbids the memory"),
    ],
)
def test_impossible_choices(machine, text, node, message):
    machine({}, affinity="0-13", cpuset="0-13")
    with pytest.raises(PagelabError, match=message):
        choose_pinning(text, node, avoid=[5])


def test_auto_takes_whole_cores_of_one_node_and_one_kind(machine):
    assert cores("auto") == [3]
    assert cores("AUTO:4") == [0, 1, 2, 3]
    assert cores("auto:5") == [0, 1, 2, 3, 11]
    assert cores("auto:2", 1) == [6, 7]
    assert cores("auto:2", avoid=[3, 10]) == [0, 1]
    assert cores("auto:3", avoid=[3, 10]) == [5, 6, 7]
    assert other_cores(choose_pinning("0-6", None)) == [7, 15]
    assert other_cores(choose_pinning("0-7", None)) == list(range(8, 16))
    assert other_cores(choose_pinning("0-15", None)) == []
    machine({"devices/cpu_core/cpus": "0-1,8-9"})
    assert cores("auto:2", 0) == [0, 1]


def test_auto_prefers_isolated_cores_unless_the_mask_was_narrowed(machine):
    machine({f"{CPU}/isolated": "5-6,13"}, affinity="0-4,7-12,14-15")
    assert (cores("auto"), cores("auto:2"), cores("auto:3")) == ([5], [5, 6], [1, 2, 3])
    assert 6 not in other_cores(choose_pinning("auto", None))
    machine({}, affinity="0-1")
    assert (cores("auto"), cores("6")) == ([1], [6])


def test_each_setting_is_named_with_its_remedy(machine):
    def found(*cpus):
        return {it.kind: str(it) for it in disturbances(cpus)}

    machine({f"{CPU}/isolated": "2-3,10-11", f"{CPU}/intel_pstate/no_turbo": 1})
    machine({f"{CPU}/cpu3/cpufreq/scaling_governor": "performance"})
    assert found(3) == {}
    assert found(2, 3).keys() == {"balancing"}
    assert "include SMT siblings" in found(3, 11)["smt"]
    assert "chcpu --disable 9" in found(1)["smt"]
    assert "isolcpus=1,9" in found(1)["isolcpus"]
    assert "--node" in found(1, 4)["nodes"]
    machine({f"{CPU}/cpu3/cpufreq/scaling_governor": "powersave", "devices/cpu_core/cpus": "0-2"})
    machine({f"{CPU}/intel_pstate/no_turbo": 0})
    assert re.search("powersave.*cpupower -c 3 ", found(3)["governor"])
    assert re.search("echo 1 .*no_turbo", found(3)["turbo"])
    assert "--cores 2" in found(2, 3)["hybrid"]


def test_numa_balancing_disturbs_memory_that_is_not_bound(machine):
    def warns(node=None):
        return any(it.kind == "numa balancing" for it in disturbances([3], node))

    machine({"numa_balancing": 0})
    assert not warns()
    machine({"numa_balancing": 1})
    assert (warns(), warns(node=0)) == (True, False)
    machine({"devices/system/node/has_memory": 0})
    assert not warns()


@pytest.mark.parametrize(
    ("seconds", "busy", "steal", "sibling", "program", "pagelab_itself", "expected"),
    [
        (10, 10, 0, 0, 9.9, 0, {}),
        (10, 10, 0, 0, 6, 4, {}),
        (10, 10, 0, 0, 6, 1, {"load": "30%"}),
        (10, 9, 1, 0, 9, 0, {"steal": "1.00 s, 10%"}),
        (10, 10, 0, 5, 10, 0, {"sibling load": "50%"}),
        (0.03, 0.03, 0.01, 0.03, 0.001, 0, {}),
    ],
)
def test_steal_and_other_load(
    machine, monkeypatch, seconds, busy, steal, sibling, program, pagelab_itself, expected
):
    def at(share):
        def line(name, used, stolen):
            fields = (used, 0, 0, max(seconds - used - stolen, 0), 0, 0, 0, stolen)
            return " ".join([name, *(str(round(500 + 100 * share * it)) for it in fields)])

        lines = [line("cpu1", busy, steal), line("cpu2", seconds, 0), line("cpu9", sibling, 0)]
        machine({"stat": "\n".join([line("cpu", 1, 1), *lines, "ctxt 5"])})
        clocks = {
            "monotonic": lambda: share * seconds,
            "process_time": lambda: share * pagelab_itself,
        }
        monkeypatch.setattr(load, "time", SimpleNamespace(**clocks))

    at(0)
    with watching([1]) as watch:
        at(1)
    found = {it.kind: it.problem for it in watch.disturbances(program)}
    assert found.keys() == expected.keys()
    assert all(expected[kind] in found[kind] for kind in expected)
