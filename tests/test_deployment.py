"""The verdict and the way to deploy, for invented runs of each kind of program."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from pagelab import Window
from pagelab.advice.deployment import Evidence, switch_for
from pagelab.advice.findings import Findings
from pagelab.advice.reruns import summarise_runs
from pagelab.advice.results import AdvisedLayout, GainPoint, HotMemory
from pagelab.sim.allocations import Frame
from pagelab.timing.estimates import Estimate
from pagelab.timing.records import RunRecord
from support import MIB

#: Seconds, faults and MiB.
SMALL, HUGE = (10, 250_000, 1000), (7, 500, 1002)


def subject(command=("./app", "an input"), thp="madvise", **fields):
    plain = {"environment": {}, "backing": "auto", "strict": False, "target": None, "bases": {}}
    plain |= {"working_directory": str(Path.cwd()), "stdin": None}
    return SimpleNamespace(
        command=list(command), machine=SimpleNamespace(thp=thp), **plain | fields
    )


def runs_of(ways, noise=0.005):
    generator = random.Random(2)
    return [
        RunRecord(
            layout=name,
            phase="baselines",
            repeat=repeat,
            finished="",
            rejected=None,
            runtime=seconds * generator.lognormvariate(0, noise),
            user_time=seconds,
            system_time=0,
            faults=faults,
            stdout_digest="",
            anonymous_bytes=size * MIB,
        )
        for name, (seconds, faults, size) in ways.items()
        for repeat in range(6)
    ]


def findings_of(runs, of=None):
    return Findings(None, SimpleNamespace(subject=of or subject()), None, None, runs)


def memory(kind, module="libc.so.6"):
    stack = [Frame(module=str(Path("/lib", module)), address=0)]
    return [HotMemory(kind=kind, name="", stack=stack, walk_share=0.9, huge_pages=1)]


def deploy(pages=450, kind="block", is_rationed=False, of=None, **changes):
    ways = {"native": SMALL, "all-4k": SMALL, "all-2m": HUGE, "advised": (7.3, 25_000, 1000)}
    ways |= {"glibc tunable": SMALL}
    ways |= {
        {"huge": "all-2m", "tunable": "glibc tunable"}.get(k, k): it for k, it in changes.items()
    }
    runs = runs_of(ways)
    findings, speedup = findings_of(runs, of), Estimate(value=1.37, low=1.3, high=1.4)
    expected = GainPoint.model_construct(huge_pages=pages)
    windows = [Window("mmap", 0, 2 * pages * MIB)]
    return Evidence(
        findings=findings,
        outcome=findings.judge()[0],
        verdict=findings.verdict(),
        layout=AdvisedLayout(file="a b.csv", windows=windows, expected=expected),
        all_pages=500,
        is_rationed=is_rationed,
        hot_memory=memory(kind),
        switch=switch_for(findings.study.subject, []),
        confirmation=summarise_runs(runs, speedup),
    ).choose()


@pytest.mark.parametrize(
    ("case", "way", "because"),
    [
        ({"tunable": HUGE}, "glibc tunable", "needs no pagelab"),
        ({"tunable": HUGE, "is_rationed": True}, "layout", "keeps to the budget"),
        ({"tunable": HUGE, "huge": (7, 500, 3000), "pages": 20}, "layout", "2.0 GiB more memory"),
        # As fast as all-2M, but it has left the faults, so that was noise.
        ({"tunable": (7, 250_000, 1000)}, "layout", "No simpler way"),
        ({"tunable": (9, 500, 1000)}, "layout", "No simpler way"),
        ({"kind": "mapping"}, "system-wide THP", "has not been run"),
        ({"kind": "mapping", "pages": 20}, "layout", "No simpler way"),
        ({"kind": "mapping", "of": subject(thp="always")}, "layout", "No simpler way"),
        ({"native": HUGE}, "nothing", "already gets huge pages"),
        ({"native": HUGE, "is_rationed": True}, "layout", "keeps to the budget"),
        ({"native": (7, 250_000, 1000)}, "nothing", "costs what huge pages gain"),
        ({"advised": (11, 25_000, 1000), "is_rationed": True}, "nothing", "ran at only"),
        ({"advised": SMALL, "is_rationed": True}, "layout", "within the noise"),
        ({"huge": SMALL, "advised": SMALL}, "nothing", "No gain"),
    ],
)
def test_the_simplest_way_that_gives_the_gain_is_chosen(case, way, because):
    deployment = deploy(**case)
    assert deployment.way == way
    assert because in deployment.reason
    assert (deployment.command is None) == (way == "nothing")


def test_the_layouts_command_keeps_the_studys_conditions():
    of = subject(backing="hugetlb", strict=True, target="app*", bases={"mmap": 1 << 40})
    assert deploy(of=of).command == (
        "pagelab run --layout 'a b.csv' --backing hugetlb --strict --target 'app*' "
        "--base=mmap:1T -- ./app 'an input'"
    )


def test_a_command_works_from_where_the_advice_was_asked_for():
    of = subject(working_directory="/srv/my app", stdin="/srv/in put")
    assert deploy(of=of).command == (
        f"cd '/srv/my app' && pagelab run --layout '{Path.cwd()}/a b.csv' -- ./app 'an input' "
        "< '/srv/in put'"
    )
    assert deploy(of=of, tunable=HUGE).command == (
        "cd '/srv/my app' && GLIBC_TUNABLES=glibc.malloc.hugetlb=1 ./app 'an input' < '/srv/in put'"
    )


@pytest.mark.parametrize(
    ("of", "hot", "command"),
    [
        (subject(["/bin/java", "Main"]), [], "/bin/java -XX:+UseTransparentHugePages Main"),
        (subject(["java", "Main"], "never"), [], "java -XX:+UseLargePages Main"),
        (
            subject(["./start"]),
            memory("mapping", "libjvm.so"),
            "JAVA_TOOL_OPTIONS=-XX:+UseTransparentHugePages ./start",
        ),
        (
            subject(["./start"]),
            memory("mapping", "libc.so.6"),
            "GLIBC_TUNABLES=glibc.malloc.hugetlb=1 ./start",
        ),
        (
            subject(["a"], "never", environment={"GLIBC_TUNABLES": "glibc.malloc.top_pad=0"}),
            [],
            "GLIBC_TUNABLES=glibc.malloc.top_pad=0:glibc.malloc.hugetlb=2 a",
        ),
        (subject(environment={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}), [], "None"),
    ],
)
def test_the_switch_suits_the_runtime_and_the_machine(of, hot, command, monkeypatch):
    monkeypatch.delenv("JAVA_TOOL_OPTIONS", raising=False)
    assert str(switch_for(of, hot)) == command


def test_a_value_with_a_space_stays_an_assignment(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx1g")
    switch = switch_for(subject(["./start"]), memory("mapping", "libjvm.so"))
    assert str(switch) == "JAVA_TOOL_OPTIONS='-Xmx1g -XX:+UseTransparentHugePages' ./start"


@pytest.mark.parametrize(
    ("seconds", "noise", "outcome"),
    [
        (7, 0.005, "helps"),
        (10, 0.005, "does not help"),
        (9.95, 0.0001, "does not help"),
        (12, 0.005, "does not help"),
        (10, 0.3, "cannot tell"),
    ],
)
def test_noise_is_not_taken_for_a_verdict(seconds, noise, outcome):
    runs = runs_of({"native": SMALL, "all-4k": SMALL, "all-2m": (seconds, 500, 1000)}, noise)
    assert findings_of(runs).judge()[0] == outcome


@pytest.mark.parametrize(("seconds", "agrees"), [(7.3, True), (9, False), (6, False)])
def test_runs_can_refute_the_prediction(seconds, agrees):
    ways = {"native": SMALL, "all-4k": SMALL, "all-2m": HUGE, "advised": (seconds, 500, 1000)}
    assert summarise_runs(runs_of(ways), Estimate(value=1.37, low=1.3, high=1.4)).agrees is agrees
