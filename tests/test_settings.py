"""The candidates that are a server's own setting, or the whole system's."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import pagelab as library
from pagelab.host.hugepages import THP, smaller_thp_sizes, thp_setting
from pagelab.host.settings import may_switch
from pagelab.run.accounts import Account
from pagelab.run.usage import ResourceUse
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import StudyFile
from pagelab.study.judge import Judge
from pagelab.study.servers import server_settings
from pagelab.study.system import system_candidates
from pagelab.timing.records import RunRecord
from pagelab.timing.subject import Subject
from support import MIB, PAGELAB, error_of, hugetlb_pages, output_of, pagelab, wait_until
from turns import alone

pytestmark = pytest.mark.usefixtures("madvise_mode", "no_drawing", "obeyed_tunable")
needs_root = pytest.mark.skipif(not may_switch(), reason="needs root, to change THP's settings")
FEW = {"quick": True, "warm_memory": False}


def test_postgresql_is_studied_without_privilege_and_its_setting_is_named(unprivileged):
    folder, options = unprivileged
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))

    def as_user(*command):
        return output_of([*options.get("prefix", []), *command], cwd=folder, env=options["env"])

    as_user(tools / "initdb", "-D", "db", "-A", "trust", "-U", "u", "-N")
    server = [tools / "postgres", "-D", "db", "-k", folder, "-c", "listen_addresses="]
    server += ["-c", "shared_buffers=64MB", "-c", "fsync=off"]
    pages = int(as_user(*server, "-C", "shared_memory_size_in_huge_pages"))
    query = "create temp table t as select generate_series(1, 200000)"
    client = f"{tools}/psql -h {folder} -U u -qc '{query}' postgres"
    flags = ["--quick", "--repeats", 1, "--no-warm-memory", "--client", client]
    with hugetlb_pages(2 * MIB, 0):
        pagelab(
            "study",
            *flags,
            "--ready",
            f"{tools}/pg_isready -h {folder} -U u",
            "--",
            *server,
            **options,
        )
    study = StudyDirectory(folder / "pagelab-study")
    summary = json.loads((study.path / "summary.json").read_text())
    tried = {it["name"]: it for it in summary["decision"]["candidates"]}
    assert tried["huge_pages=on"]["is_stand_in"]
    assert tried["huge_pages=on"]["varied"] == ["shared"]
    assert tried["all-2m"]["speedup"]
    assert not summary["rejected"]

    # With runs that leave no doubt, the decision is the server's own setting.
    stored, proofs = (
        StudyFile.load(study.study_file),
        [it for it in study.read_runs() if it.phase == "proof"],
    )
    times = {"native": 1.3, "huge_pages=on": 1.0, "all-2m": 0.99}
    common = {"phase": "baselines", "user_time": 1, "system_time": 0, "faults": 0}
    samples = [
        RunRecord(layout=name, round=at, runtime=time + at % 2 / 1000 * time**2, **common)
        for at in range(8)
        for name, time in times.items()
    ]
    decision = Judge(stored.subject, stored.candidates, proofs + samples, samples, folder).decide()
    assert decision.action.startswith(f"sudo sysctl vm.nr_hugepages={pages} && {tools}/postgres")
    assert decision.action.endswith(" -c huge_pages=on")
    assert (decision.way, decision.with_proof) == ("server setting", None)


@pytest.mark.parametrize(
    ("command", "added"),
    [
        (["memcached", "-m", "64"], ["-L"]),
        (["env", "A=b", "memcached"], ["-L"]),
        (["sh", "-c", "exec memcached -s /run/memcached"], None),
    ],
)
def test_an_option_is_added_only_where_it_reaches_the_server(command, added):
    sizes = dict.fromkeys(["resident", "anonymous", "page_tables", "huge_share", "threads"], 0)
    use = ResourceUse(**sizes, busy_share=1, modules=[shutil.which("memcached")], account=Account())
    subject = Subject.model_construct(command=command)
    found = [it.command for it in server_settings(subject, use, lambda _: True)]
    assert found == ([command + added] if added else [])


def test_reserved_pages_are_not_there_for_the_baselines(c_program, tmp_path):
    """The program takes a hugetlb page if it can, as PostgreSQL does by default."""
    seen = tmp_path / "seen"
    script = f'echo "$WHO $({c_program("sleeper")} heap)" >> {seen}'
    with hugetlb_pages(2 * MIB, 0):
        library.study(
            ["sh", "-c", script],
            tmp_path / "study",
            reserve=True,
            repeats=1,
            tries=["own=WHO=own"],
            **FEW,
        )
    runs = StudyDirectory(tmp_path / "study").read_runs()
    offered = {
        (run.layout, line.split()[-1])
        for run, line in zip(runs, seen.read_text().splitlines(), strict=True)
    }
    assert {name for name, had_page in offered if had_page == "1"} == {"own"}
    assert {"native", "all-4k", "all-2m", "glibc tunable"} < {name for name, _ in offered}


def all_settings():
    return {
        it: thp_setting(it) for it in ["enabled", "shmem_enabled", *smaller_thp_sizes().values()]
    }


@needs_root
def test_the_systems_settings_are_tried_and_put_back(c_program, tmp_path):
    with alone():
        before = all_settings()
        command = [c_program("sleeper"), "heap"]
        decision = library.study(command, tmp_path, system=["all"], **FEW).decision
        assert all_settings() == before
    assert (decision.outcome, decision.way) == ("helps", "system-wide THP")
    assert decision.action.startswith(f"echo always | sudo tee {THP}/enabled && ")
    tried = {it.name: it for it in decision.candidates}
    assert tried["shmem_enabled always"].untimed_because == "it put no more memory on huge pages"
    if (THP / "hugepages-64kB/stats").exists():
        assert tried["THP of 64K"].speedup.value < 1.5
    assert not any(run.sliced for run in StudyDirectory(tmp_path).read_runs())


@needs_root
@pytest.mark.parametrize("with_its_guard", [False, True])
def test_a_setting_is_put_back_after_a_kill(tmp_path, with_its_guard):
    script = f"grep -q '.always]' {THP}/enabled && exec sleep 5; sleep 0.05"
    command = [
        PAGELAB,
        "study",
        "--quick",
        "--no-sliced",
        "--system",
        "thp",
        "--",
        "sh",
        "-c",
        script,
    ]
    with alone(), subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as study:
        try:
            wait_until(lambda: thp_setting("enabled") == "always", "the switch")
            if with_its_guard:
                os.kill(guard_of(study.pid), signal.SIGKILL)
            study.kill()
            study.wait()
            if with_its_guard:
                assert thp_setting("enabled") == "always"
                assert "Put back the THP settings" in pagelab("run", "--", "true").stderr
            wait_until(lambda: thp_setting("enabled") == "madvise", "the old setting", 10)
        finally:
            (THP / "enabled").write_text("madvise")


def guard_of(study):
    """The shell that reads one of the study's pipes."""
    pipes = {it.readlink() for it in Path(f"/proc/{study}/fd").iterdir() if it.exists()}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (
                b"settings.json" in (process / "cmdline").read_bytes()
                and (process / "fd/3").readlink() in pipes
            ):
                return int(process.name)
        except OSError:
            continue
    raise AssertionError("there is no guard")


@needs_root
@pytest.mark.parametrize(
    ("value", "words"), [("often", "write all, thp"), ("3M", "sizes are|one size")]
)
def test_a_bad_system_setting_is_refused(value, words):
    with pytest.raises(library.PagelabError, match=f"--system {value.lower()}.*({words})"):
        system_candidates([value])


def test_system_settings_need_root(unprivileged):
    assert "needs root" in error_of("study", "--system", "thp", "--", "true", **unprivileged[1])
