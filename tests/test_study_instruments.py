"""Studies with counters, sampled misses, energy and pinning. Page faults stand in for misses."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import pagelab as library
from pagelab.run.counters import why_no_counters
from stand_in_pmu import stand_in_cpu
from support import IS_TRACED, MIB, PAGELAB, SMALL_GUPS, output_of, study_here

pytestmark = pytest.mark.usefixtures("thp", "obeyed_tunable")

FEW = {"layouts": 3, "repeats": 1, "warm_memory": False}


@pytest.fixture(autouse=True)
def _may_count():
    if reason := why_no_counters():
        pytest.skip(reason)


def test_a_pmu_replaces_the_trace(tmp_path):
    cpu = stand_in_cpu(tmp_path, counters=1)
    study = library.study(SMALL_GUPS, tmp_path / "study", cpu=cpu, **FEW)
    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert not (tmp_path / "study/program.trace").exists()
    assert set(runs["counts_source"]) == {"measured"}
    # The kernel's other count of faults, from wait4, includes those in system calls.
    assert runs["walks"].to_numpy() == pytest.approx(runs["faults"], abs=150)
    assert (runs["walk_cycles"] == 40 * runs["walks"]).all()
    assert runs["l2_hits"].to_numpy() == pytest.approx(3 * runs["walks"], abs=60)
    assert runs["walks"].max() > 32 * MIB / 4096 > 10 * runs["walks"].min()

    table = [region for region in study.profile if region.area == "mmap" and region.walks > 400]
    assert [region.walks for region in table] == pytest.approx([512] * 16, abs=5)
    assert any(name.startswith("sliding") for name in study.layouts)
    assert not any("no trace" in warning for warning in study.warnings)
    assert "simulated" not in (tmp_path / "study/report.html").read_text().partition("<body>")[2]
    journal = (tmp_path / "study/journal.jsonl").read_bytes()
    simulation = library.simulate(study=tmp_path / "study", designs=["4k", "2m"])
    assert (tmp_path / "study/program.trace").exists()
    assert (tmp_path / "study/journal.jsonl").read_bytes() == journal
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "study/runs.csv"), runs)
    scaled = simulation.predicted_from.scales["walks"] * simulation.results[0].walks
    assert scaled == pytest.approx(runs[runs["layout"] == "all-4k"]["walks"].mean(), rel=0.01)
    with pytest.raises(library.PagelabError, match="another set of counted events"):
        library.study(SMALL_GUPS, tmp_path / "study", cpu=cpu, counters=False, **FEW)


def test_a_study_in_which_no_miss_is_sampled_traces_instead(tmp_path):
    cpu = stand_in_cpu(tmp_path)
    cpu.write_text(cpu.read_text().replace('["page-faults"]', '["alignment-faults"]'))
    study = library.study(SMALL_GUPS, tmp_path / "study", cpu=cpu, **FEW)
    assert (study.sampled_from, study.untraced_because) == (None, None)
    assert sum(region.area == "mmap" and region.walks > 400 for region in study.profile) == 16
    assert set(study.count_sources.values()) == {"measured"}


def test_a_trace_of_other_work_is_not_used_and_can_be_made_later(tmp_path):
    gups, lazy = " ".join(SMALL_GUPS), tmp_path / "lazy"
    lazy.touch()
    script = f"{IS_TRACED} && [ -e {lazy} ] || {gups} 2>/dev/null | wc -l"
    folder = tmp_path / "study"
    study = library.study(["sh", "-c", script], folder, cpu="skylake", counters=False, **FEW)
    assert "printed something else" in study.untraced_because
    with pytest.raises(library.PagelabError, match=r"cannot add a trace.*printed something else"):
        library.simulate(study=folder)
    assert not (folder / "program.trace").exists()
    lazy.unlink()
    before = pd.read_csv(folder / "runs.csv")
    assert library.simulate(study=folder).results[0].prediction.runtime > 0
    after = pd.read_csv(folder / "runs.csv")
    assert list(after["runtime"]) == list(before["runtime"])
    assert (before["walks"].count(), after["walks"].count()) == (0, len(after))


def test_walk_cycles_that_the_cpu_cannot_count_are_simulated_and_marked(tmp_path):
    cpu = stand_in_cpu(tmp_path, without="walk_cycles")
    study = library.study(SMALL_GUPS, tmp_path / "study", cpu=cpu, **FEW)
    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert set(runs["counts_source"]) == {"measured, walk_cycles simulated"}
    assert runs["walks"].to_numpy() == pytest.approx(runs["faults"], abs=150)
    simulated = [study.layouts[name].simulated.walk_cycles for name in runs["layout"]]
    assert list(runs["walk_cycles"]) == simulated
    assert any("counted H and M, but C is simulated" in warning for warning in study.warnings)
    report = (tmp_path / "study/report.html").read_text()
    assert "M (measured)" in report
    assert "C (simulated)" in report


def test_a_recording_by_perf_gives_the_profile(tmp_path):
    def record(name, *command):
        perf = ["perf", "record", "-q", "-e", "page-faults:u", "-c", "1", "-d", "-o"]
        subprocess.run([*perf, tmp_path / name, "--", *command], check=True, capture_output=True)
        script = ["perf", "script", "-F", "comm,tid,period,event,addr,ip", "-i", tmp_path / name]
        misses = output_of(script).replace("page-faults:u", "mem_inst_retired.stlb_miss_loads:upp")
        (tmp_path / name).write_text(misses)
        return tmp_path / name

    options = {"cpu": "skylake", "trace": False, **FEW}
    with pytest.raises(library.PagelabError, match="record the program under pagelab"):
        library.study(SMALL_GUPS, tmp_path / "no", profile=record("bare", *SMALL_GUPS), **options)
    recording = record("pools", PAGELAB, "run", "--", *SMALL_GUPS)
    study = library.study(SMALL_GUPS, tmp_path / "study", profile=recording, **options)
    assert study.sampled_from == str(recording)
    assert sum(region.area == "mmap" and region.walks > 400 for region in study.profile) == 16
    assert any(name.startswith("sliding") for name in study.layouts)
    journal = (tmp_path / "study/journal.jsonl").read_bytes()
    options["trace"] = True
    study = library.study(SMALL_GUPS, tmp_path / "study", profile=recording, **options)
    assert study.count_sources["walks"] == "simulated"
    assert (tmp_path / "study/journal.jsonl").read_bytes() == journal


def test_every_sample_has_its_energy_and_keeps_to_its_core(tmp_path, monkeypatch):
    """The program itself moves the stand-in meter on, by 3 J, and --prepare by 100 J."""
    zone = tmp_path / "sys/class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    for file, text in {"name": "package-0", "max_energy_range_uj": 10**12, "energy_uj": 5}.items():
        (zone / file).write_text(f"{text}\n")
    (tmp_path / "sys/devices").symlink_to("/sys/devices")
    monkeypatch.setenv("PAGELAB_SYSFS", str(tmp_path / "sys"))
    spend = f"cd {zone}; echo $(($(cat energy_uj) + %d000000)) > new; mv new energy_uj"
    core = max(os.sched_getaffinity(0))
    program = ["sh", "-c", f"{spend % 3}; grep Cpus_allowed_list /proc/self/status"]
    flags = ["--quick", "--repeats", 1, "--cpu=skylake", "--cores", core, "--prepare", spend % 100]
    study_here("-o", tmp_path / "study", *flags, "--", *program)
    for table in ("runs.csv", "native.csv"):
        assert set(pd.read_csv(tmp_path / "study" / table)["energy"]) == {3}
    assert (tmp_path / "study/output/latest.stdout").read_text().split()[1:] == [str(core)]
    assert json.loads((tmp_path / "study/summary.json").read_text())["output_unchanged"]


def test_a_sweep_gives_each_count_its_cores_and_fits_the_law(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    source = (
        "import os, time; assert len(os.sched_getaffinity(0)) == {threads};"
        "time.sleep(0.1 + 0.5 / {threads})"
    )
    command = [sys.executable, "-Sc", source]
    options = {"cpu": "skylake", "quick": True, "repeats": 1, "warm_memory": False}
    scaling = library.study(command, tmp_path, threads=[2, 1], **options).scaling
    runs = pd.read_csv(tmp_path / "threads.csv", index_col="threads")["runtime"]
    assert runs[1] >= 0.6
    assert runs[2] >= 0.35
    assert scaling.threads == 2
    assert scaling.counts[1].speedup == pytest.approx(runs[1] / runs[2], rel=1e-4)
    assert scaling.speedup.value == pytest.approx(runs[1] / runs[2], rel=1e-4)
    assert set(pd.read_csv(tmp_path / "runs.csv")["layout"]) == {"all-4k", "all-2m"}
    for counts, message in {(2,): "two or more", (1, 99999): "a core for each"}.items():
        with pytest.raises(library.PagelabError, match=message):
            library.study(command, tmp_path, threads=counts, **options)
