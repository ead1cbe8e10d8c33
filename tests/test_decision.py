"""The candidates, their proofs, and the one decision that a study and its advice share."""

import ctypes.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import pagelab as library
from catalogue import PROGRAMS
from pagelab.advice.deployment import madvise_call
from pagelab.advice.results import HotMemory
from pagelab.host.machine import this_machine
from pagelab.run.usage import ResourceUse, Watch
from pagelab.study.actions import shell_command, systemd_drop_in
from pagelab.study.directory import StudyDirectory
from pagelab.study.judge import Judge
from pagelab.study.judging import caveats_for
from pagelab.study.switches import parse_tries, switches_for
from pagelab.timing.proofs import why_lapsed
from pagelab.timing.records import RunRecord, samples_of
from pagelab.timing.subject import Candidate, Subject
from pagelab.units import parse_duration
from support import BIN, MIB, output_of, pagelab_here, study_here

pytestmark = pytest.mark.usefixtures("no_drawing", "obeyed_tunable")

FEW = {"quick": True, "repeats": 1, "warm_memory": False, "sliced": False}
#: Its wall time depends on nothing but its backing, so that noise cannot change the decision. It
#: sleeps up to a deadline, since a hypervisor may take 0.15 s to give it those pages.
SLEEPER = """
import time
start = time.monotonic()
kept = bytearray(b"x") * (64 << 20)
huge = int(open("/proc/self/smaps_rollup").read().split("AnonHugePages:")[1].split()[0])
time.sleep(max(0, start + (0.25 if huge > 30000 else 0.75) - time.monotonic()))
"""
#: The same with a mapping of its own, which no switch reaches.
MAPPER = """
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
    memset(mmap(0, 64 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 64 << 20);
    char line[200];
    int huge = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file)) sscanf(line, "AnonHugePages: %d", &huge);
    printf("%d", huge);
    return usleep(huge ? 50000 : 500000);
}
"""


def subject(command=("./program", "an input"), **fields):
    plain = dict.fromkeys(["stdin", "prepare", "target"]) | {"backing": "thp", "strict": False}
    plain |= {"working_directory": "/", "environment": {}, "bases": {}, "warm_memory": False}
    return Subject(command=list(command), **plain | {"machine": this_machine()} | fields)


@pytest.mark.usefixtures("madvise_mode")
def test_the_study_its_json_its_report_and_its_advice_give_one_decision(tmp_path, capfd):
    program = tmp_path / "opt=O2/python"
    program.parent.mkdir()
    program.symlink_to(Path(sys.executable).resolve())
    flags = ["-o", "study", "--quick", "--json", "study.json"]
    study_here(*flags, "--", "opt=O2/python", "-Sc", SLEEPER, cwd=tmp_path)
    printed = capfd.readouterr().out
    pagelab_here("advise", "study", "--json", "advice.json", cwd=tmp_path)
    decision = json.loads((tmp_path / "study.json").read_text())["decision"]
    assert (decision["outcome"], decision["way"]) == ("helps", "glibc tunable")
    assert decision["speedup"]["low"] > 1
    assert decision["memory_today"]["huge_share"] < 0.05 < 0.8 < decision["memory"]["huge_share"]
    assert decision["memory"]["page_tables"] > 64 * MIB / 4096 * 8
    assert json.loads((tmp_path / "study/summary.json").read_text())["decision"] == decision
    assert json.loads((tmp_path / "advice.json").read_text())["programs"][0]["decision"] == decision
    for text in (printed, capfd.readouterr().out):
        assert " ".join(text.split()).startswith(decision["sentence"])
    for page in ("report.html", "advice/advice.html"):
        assert "GLIBC_TUNABLES=glibc.malloc.hugetlb=1" in (tmp_path / "study" / page).read_text()
    assert len(printed.splitlines()) < 40

    # The action is what was timed, also where the shell could take the path for a variable.
    asking = decision["action"].replace("time.sleep(", "print(huge, ")
    assert int(output_of(["sh", "-c", asking], cwd=tmp_path).split()[0]) > 30000


@pytest.mark.usefixtures("madvise_mode")
@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_an_advised_layout_is_deployed_by_variables_that_outlive_the_study(tmp_path, flags):
    (tmp_path / "mapper.c").write_text(MAPPER)
    subprocess.run(["cc", *flags, "mapper.c"], cwd=tmp_path, check=True)
    command, directory = [tmp_path / "a.out"], tmp_path / "study"
    decision = library.study(command, directory, quick=True, warm_memory=False).decision
    assert (decision.outcome, decision.way) == ("helps", "layout")
    # Under a budget, the layout must end.
    (advice,) = library.advise(directory, budget="80M").programs
    assert advice.outcome == "helps"
    assert 60 << 10 <= int(output_of(["sh", "-c", advice.decision.action])) <= 80 << 10
    assert "layout-" in advice.decision.action
    library.study(["true"], directory, restart=True, **FEW)
    for line in (decision.action, decision.with_proof):
        assert int(output_of(["sh", "-c", line], env={"PATH": f"{BIN}:/bin"})) >= 60 << 10
    assert int(output_of(command)) == 0


def tried(study):
    return {it.name: it for it in study.decision.candidates}


@pytest.mark.usefixtures("madvise_mode")
@pytest.mark.parametrize(
    ("allocator", "switch"), [("jemalloc", "jemalloc option"), ("mimalloc", "mimalloc option")]
)
def test_each_allocator_gets_its_own_switch(c_program, tmp_path, monkeypatch, allocator, switch):
    monkeypatch.setenv("LD_PRELOAD", ctypes.util.find_library(allocator))
    found = tried(library.study([c_program("sharer"), "none", "10"], tmp_path, **FEW))
    assert list(found) == [switch, "all-2m"]
    assert found[switch].memory.huge_share > 0.5
    assert found[switch].speedup


@pytest.mark.usefixtures("madvise_mode")
def test_a_jvm_gets_its_flag_even_where_no_layout_can_run(tmp_path):
    study = library.study(PROGRAMS["Java"](tmp_path, "8").arguments[1:], tmp_path / "study", **FEW)
    flag, layout, *_ = study.decision.candidates
    assert (flag.name, flag.memory.huge_share > 0.2) == ("JVM flag", True)
    assert "in or beside files that it maps" in layout.untimed_because
    assert study.decision.outcome == "cannot tell"


@pytest.mark.usefixtures("madvise_mode")
def test_pythons_objects_need_its_own_allocator_switched_off(tmp_path):
    source = "kept = [str(it) for it in range(1500000)]"
    found = tried(library.study([sys.executable, "-Sc", source], tmp_path, **FEW))
    shares = [found[it].memory.huge_share for it in ("glibc tunable", "PYTHONMALLOC=malloc")]
    assert shares[0] + 0.3 < shares[1]


@pytest.mark.usefixtures("madvise_mode")
def test_only_a_candidate_that_changed_the_backing_is_timed(c_program, tmp_path):
    command = [c_program("sharer"), "none", "10"]
    tries = [
        "placebo=LUCK=good",
        "mine=A='1 2' GLIBC_TUNABLES=glibc.malloc.hugetlb=1",
        f"other=-- env GLIBC_TUNABLES=glibc.malloc.hugetlb=1 {shlex.join(command)}",
        "broken=-- false",
    ]
    found = tried(library.study(command, tmp_path, tries=tries, **FEW))
    timed = {run.layout for run in samples_of(StudyDirectory(tmp_path).read_runs())}
    assert timed & {"placebo", "mine", "other", "broken"} == {"mine", "other"}
    assert "no more memory on huge pages" in found["placebo"].untimed_because
    assert "exited with status 1" in found["broken"].untimed_because
    with pytest.raises(library.PagelabError, match="another --try mine"):
        library.study(command, tmp_path, tries=["mine=B=2"], **FEW)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A=1", "'1' does not set a variable"),
        ("mine", "needs a label and a change"),
        ("=A=1", "needs a label and a change"),
        ("mine=--", "no command follows"),
        ("mine=A='1", "quotes do not match"),
        ("mine=./program", "does not set a variable"),
        ("mine=-- ./absent", "program not found"),
        ("all-2m=A=1", "choose another label"),
    ],
)
def test_a_try_that_cannot_work_is_refused(text, cause):
    with pytest.raises(library.PagelabError, match=cause):
        parse_tries([text])


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("5m", 300), ("2 min", 120), ("1h30m", 5400), ("1.5H", 5400)]
)
def test_a_duration_is_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["5", "m", "5m30", "5 days", "-1s", "0s"])
def test_a_time_that_cannot_work_is_refused(tmp_path, text):
    with pytest.raises(library.PagelabError, match="time"):
        library.study(["true"], tmp_path / "study", time=text)
    assert not (tmp_path / "study").exists()


def test_a_switch_keeps_the_users_settings_and_suits_the_machine(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=1")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xss2m")
    without_thp = subject(machine=replace(this_machine(), thp="never"))
    (tunable,), (flag,) = (switches_for(without_thp, it) for it in ([], ["/jvm/libjvm.so"]))
    assert tunable.variables == {
        "GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=2"
    }
    assert flag.variables == {"JAVA_TOOL_OPTIONS": "-Xss2m -XX:+UseLargePages"}


def test_an_action_keeps_values_input_and_conditions(tmp_path):
    (tmp_path / "an input").write_text("read\n")
    value = "a b$HOME'\"%n\\"
    candidate = Candidate(name="mine", variables={"VALUE": value})
    of = subject(
        ["sh", "-c", 'cat; printf %s "$VALUE"'], stdin="an input", strict=True, target="sh"
    )
    assert output_of(["sh", "-c", shell_command(of, candidate)], cwd=tmp_path) == f"read\n{value}"
    assert systemd_drop_in(candidate) == '[Service]\nEnvironment="VALUE=a b$HOME\'\\"%%n\\\\"'
    on_layout = shell_command(of, Candidate(name="all-2m", windows=[]))
    assert on_layout.startswith("pagelab run --huge all --strict --target sh -- sh -c ")


def run_of(name, seconds=1.0, huge=None, resident=100, phase="baselines", **fields):
    use = huge is not None and ResourceUse(
        resident=resident * MIB,
        anonymous=min(resident, 130) * MIB,
        page_tables=0,
        huge_share=huge,
        busy_share=1,
        threads=1,
        modules=[],
    )
    times = {"runtime": seconds, "user_time": seconds, "system_time": 0, "faults": 0} | fields
    return RunRecord(layout=name, phase="proof" if use else phase, use=use or None, **times)


def judge(today, **others):
    """Each is its seconds, its share on huge pages, and its MiB."""
    ways = {"native": today} | {name.replace("_", "-"): it for name, it in others.items()}
    runs = [run_of(name, *it) for name, it in ways.items()]
    for number in range(10):
        runs += [
            run_of(name, it[0] * (1 + 0.003 * ((number + at) % 3)), round=number)
            for at, (name, it) in enumerate(ways.items())
        ]
    candidates = [
        Candidate(name=it, way="layout", windows=[])
        if it.startswith("all")
        else Candidate(name=it, way="glibc tunable", variables={"A": "1"})
        for it in list(ways)[1:]
    ]
    decision = Judge(subject(), candidates, runs, samples_of(runs), Path("/deploy")).decide()
    return decision, " ".join(caveats_for(decision, subject(), runs))


@pytest.mark.parametrize(
    ("today", "others", "outcome", "candidate"),
    [
        # Today's run is half on huge pages, and beats the layout.
        ((1, 0.5), {"all_2m": (1.06, 1)}, "does not help", "all-2m"),
        # A switch that got no huge page is not credited with its luck.
        ((1, 0), {"switch": (0.7, 0), "all_2m": (0.85, 1)}, "helps", "all-2m"),
        ((1, 0), {"switch": (0.82, 0.9), "all_2m": (0.8, 1)}, "helps", "switch"),
        ((1, 0.99), {"all_2m": (0.9, 1)}, "does not help", None),
        # Most of the heap was never varied.
        ((1, 0), {"switch": (1, 0.2)}, "cannot tell", "switch"),
    ],
)
def test_the_decision_is_against_today_and_needs_proof(today, others, outcome, candidate):
    decision, _ = judge(today, **others)
    assert (decision.outcome, decision.candidate) == (outcome, candidate)


def test_only_what_could_change_the_decision_is_a_caveat():
    assert judge((1, 0), all_2m=(0.8, 1, 105))[1] == ""
    assert "30% more memory" in judge((1, 0), all_2m=(0.8, 1, 130))[1]
    assert "heap alone" in judge((1, 0, 1000), all_2m=(1, 1, 1000))[1]


@pytest.mark.parametrize(("faults", "has_lapsed"), [(900, False), (40000, True)])
def test_a_run_of_a_switch_that_got_no_huge_pages_is_no_sample(faults, has_lapsed):
    switch = Candidate(name="switch", way="JVM flag")
    watched = [run_of("native", huge=0, faults=50000), run_of("switch", huge=1, faults=500)]
    assert bool(why_lapsed(watched, switch, run_of("switch", faults=faults))) == has_lapsed


@pytest.mark.usefixtures("madvise_mode")
@pytest.mark.parametrize(("release", "way"), [("2.36", "layout"), ("2.41", "glibc tunable")])
def test_a_tunable_that_glibc_ignores_at_times_is_not_advised(tmp_path, monkeypatch, release, way):
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", release))
    third = "touch $(ls | grep -c '^[0-9]'); [ -e 2 ] && [ ! -e 3 ] && unset GLIBC_TUNABLES"
    script = f'cd {tmp_path}; case $GLIBC_TUNABLES in *hugetlb=1*) {third};; esac; exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-Sc", SLEEPER]
    monkeypatch.setenv("PYTHONMALLOC", "malloc")
    decision = library.study(command, tmp_path / "study", quick=True, warm_memory=False).decision
    assert (decision.outcome, decision.way) == ("helps", way)
    assert ("only some runs" in (decision.candidates[0].untimed_because or "")) == (way == "layout")


@pytest.mark.usefixtures("madvise_mode")
def test_a_study_of_version_1_is_advised_on_with_the_switches_that_it_lacked(tmp_path):
    library.study([sys.executable, "-Sc", SLEEPER], tmp_path, **FEW | {"repeats": 2})
    folder = StudyDirectory(tmp_path)
    old = [run for run in samples_of(folder.read_runs()) if run.layout != "glibc tunable"]
    folder.journal.write_text("".join(it.model_dump_json(exclude={"round"}) + "\n" for it in old))
    stored = json.loads(folder.study_file.read_text())
    folder.study_file.write_text(json.dumps(stored | {"version": 1, "candidates": []}))
    assert "No switch" in library.build_report(tmp_path).decision.caveats[-1]

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        library.advise(tmp_path, on_progress=interrupt)
    (advice,) = library.advise(tmp_path).programs
    assert advice.decision.way == "glibc tunable"
    assert library.Study.load(folder.summary).decision == advice.decision
    assert json.loads(folder.study_file.read_text())["version"] == 3


@pytest.mark.usefixtures("thp")
def test_a_layout_file_never_takes_more_than_its_name_says(tmp_path):
    gups = [str(BIN / "pagelab-workload"), "gups", "--updates", "100K", "--size"]
    library.study([*gups, "32M"], tmp_path, **FEW)
    (advice,) = library.advise(tmp_path, budget="64M", run=False).programs
    size = advice.layout.expected.huge_pages * 2 * MIB
    assert size <= 64 * MIB
    shutil.copy(advice.layout.file, tmp_path / "deployed.csv")
    larger = library.run([*gups, "256M"], layout=tmp_path / "deployed.csv")
    assert 30 * MIB < sum(it.touched_bytes for it in larger.proof.windows) <= size


def test_the_madvise_call_compiles_and_gets_huge_pages(thp, tmp_path):
    hot = HotMemory(kind="block", name="malloc at a.c:1", stack=[], walk_share=0.9, huge_pages=9)
    headers = "".join(f"#include <{it}.h>\n" for it in ("stdint", "stdlib", "string", "sys/mman"))
    (tmp_path / "a.c").write_text(
        f"{headers}int main(void) {{ size_t size = 20 << 20; char *p = malloc(size);\n"
        f"{madvise_call([hot])}\nmemset(p, 1, size);"
        'return system("cat /proc/$PPID/smaps_rollup"); }'
    )
    subprocess.run(["cc", "a.c"], cwd=tmp_path, check=True)
    assert int(output_of([tmp_path / "a.out"]).split("AnonHugePages:")[1].split()[0]) >= 16 << 10


@pytest.mark.parametrize(
    ("looks", "has_ended", "is_seen"),
    [(0, True, False), (1, True, False), (3, True, False), (4, True, True), (1, False, True)],
)
def test_a_few_glimpses_of_a_program_that_has_ended_do_not_stand_for_its_memory(
    looks, has_ended, is_seen
):
    found = [[os.getpid()]] * looks + [[]] * has_ended
    watch = Watch(iter(found).__next__)
    for _ in found:
        watch.look()
    assert (watch.result() is not None) == is_seen
