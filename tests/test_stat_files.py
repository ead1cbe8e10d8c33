"""`stat --from`, and how any result is shown."""

import json
import re

import pytest
from pytest import approx  # noqa: PT013

import pagelab as library
from pagelab import PagelabError
from pagelab.cli.stat import stat as stat_cli
from pagelab.cli.stat_text import describe_stat
from support import error_of, pagelab, published

#: The events of the paper's Table II.
SMALL = {
    "CPU_CLK_UNHALTED.THREAD_P": 11_390_000_000,
    "INST_RETIRED.ANY_P": 5_000_000_000,
    "DTLB_LOAD_MISSES.WALK_DURATION": 1_400_000_000,
    "DTLB_STORE_MISSES.WALK_DURATION": 242_000_000,
    "DTLB_LOAD_MISSES.WALK_COMPLETED": 35_000_000,
    "DTLB_STORE_MISSES.WALK_COMPLETED": 5_000_000,
    "ITLB_MISSES.WALK_DURATION": 56_950_000,
    "ITLB_MISSES.WALK_COMPLETED": 1_000_000,
    "L1D.REPLACEMENT": 250_000_000,
    "MEM_LOAD_UOPS_RETIRED.LLC_HIT": 60_000_000,
    "MEM_LOAD_UOPS_LLC_HIT_RETIRED.XSNP_HIT": 7_000_000,
    "MEM_LOAD_UOPS_LLC_HIT_RETIRED.XSNP_HITM": 3_000_000,
    "MEM_LOAD_UOPS_MISC_RETIRED.LLC_MISS": 30_000_000,
}
HUGE = SMALL | {
    "CPU_CLK_UNHALTED.THREAD_P": 10_000_000_000,
    "DTLB_LOAD_MISSES.WALK_DURATION": 500_000_000,
    "DTLB_STORE_MISSES.WALK_DURATION": 60_000_000,
}


def save(path, *runs, command="./graph"):
    """As `perf stat --append -o` would."""
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        for events in runs:
            print(f"\n Performance counter stats for '{command}':\n", file=file)
            for name, count in events.items():
                print(f"{count:>18,}      {name}", file=file)
            print("\n       3.500000000 seconds time elapsed\n", file=file)
    return path


def row(text, name):
    """The cells and tags of the first row of that name in the terminal's tables."""
    return re.search(rf"(?m)^ +{re.escape(name)}  +(.*)", text)[1].split()


def test_a_program_that_misses_only_the_first_tlb_shows_that(tmp_path):
    def saved(name, hits):
        misses = {"dtlb_load_misses.stlb_hit": hits, "dtlb_store_misses.stlb_hit": 1000}
        return save(tmp_path / name, {"instructions": 2_000_000, **misses})

    text = describe_stat(library.stat_files([saved("4K", 99_000), saved("2M", 9000)]))
    assert row(text, "L2 TLB hits per 1,000 instructions") == ["50.000", "5.000", "measured"]
    assert row(text, "L2 TLB hits") == ["0.100×", "measured"]


def test_energy_is_shown_by_zone_and_compared_only_over_the_same_zones(tmp_path):
    def saved(name, *runs):
        return save(
            tmp_path / name,
            *({f"Joules power/energy-{z}/": j for z, j in it.items()} for it in runs),
        )

    whole = saved("whole", {"pkg": 20, "cores": 15, "ram": 5, "psys": 40})
    # Each of these runs metered one zone.
    passes, part = saved("passes", {"pkg": 16}, {"ram": 4}), saved("part", {"pkg": 10})
    result = library.stat_files([whole, passes, part])
    text = describe_stat(result)
    assert row(text, "energy of all tasks (J)") == ["25.00", "20.00", "10.00", "measured"]
    assert row(text, "package") == ["20.00", "16.00", "10.00", "measured"]
    assert row(text, "dram") == ["5.00", "4.00", "–", "measured"]
    assert [it.metrics["energy_saved"] for it in result.comparisons] == [approx(0.2), None]


def test_table_twos_events_give_its_equations(tmp_path):
    metrics = library.stat_files(save(tmp_path / "perf.txt", SMALL)).runs[0].metrics
    expected = {
        "walk_share": 1642 / 11390,
        "walks_pki": 8,
        "cycles_per_walk": 41.05,
        "fetch_walk_share": 0.005,
        "fetch_walks_pki": 0.2,
        "fetch_cycles_per_walk": 56.95,
        "l1d_misses": 250e6,
        "l2_misses": 100e6,
        "llc_misses": 30e6,
    }
    assert {name: metrics[name] for name in expected} == approx(expected)


def test_labelled_files_in_the_terminal_in_json_and_in_html(tmp_path):
    label = "2M<b>\x1b"
    files = [f"4K={save(tmp_path / 'a', SMALL)}", f"{label}={save(tmp_path / 'b', HUGE)}"]
    outputs = ["--json", "stat.json", "--report", "stat.html"]
    text = pagelab("stat", *(f"--from={it}" for it in files), *outputs, cwd=tmp_path).stdout

    assert row(text, "share of cycles in walks") == ["14.42%", "5.60%", "measured"]
    assert row(text, "speed-up in cycles") == ["1.14×", "measured"]
    assert row(text, "expected in cycles (Equation 1)") == ["1.10×", "predicted"]
    assert row(text, "perfect TLB (7 cycles)") == ["2.46%", "2.80%", "predicted"]
    assert "The noise is unknown" in text
    assert "\x1b" not in text

    runs = json.loads((tmp_path / "stat.json").read_text())["runs"]
    assert [(it["label"], it["events"]) for it in runs] == [("4K", SMALL), (label, HUGE)]
    assert (runs[1]["metrics"]["walk_share"], runs[1]["metrics"]["energy"]) == (0.056, None)

    page = (tmp_path / "stat.html").read_text()
    assert re.findall(r'<figure id="(.*?)"><svg', page) == ["against-1-chart", "bounds-chart"]
    assert "<td>14.42%</td><td>5.60%</td>" in page
    assert "2M&lt;b&gt;\\x1b" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("name", "events", "metrics", "flags"),
    [
        ("de_DE_r2_csv.txt", {"cycles:u": None}, {"cycles": None}, ["not supported"]),
        ("de_DE_r2_json.txt", {"cycles:u": None}, {"cycles": None}, ["not supported"]),
        ("de_DE_r2_text.txt", {"task-clock": 0.58}, {"runtime": 0.001683}, None),
        ("stat_csv_energy.csv", {"cycles": 1871190381613}, {"energy": 3257.22}, None),
        ("stat_csv_energy_interval.csv", {"power/energy-pkg/": 595.11}, {"energy": 595.11}, None),
        (
            "stat_csv_interval_percpu_fr.csv",
            {"OFFCORE_REQUESTS_OUTSTANDING.DEMAND_RFO": 627069086},
            {"walks": None},
            None,
        ),
        ("stat_json_multiplexed.jsonl", {"cycles": 1419380}, {"faults": 66}, ["multiplexed"]),
        ("stat_text_energy.txt", {"power/energy-pkg/": 1.78}, {"energy": 1.78}, None),
        (
            "stat_text_hybrid_eu_locale.txt",
            {"cpu_atom/cycles/": 3642649330, "cpu_core/cycles/": 4963414681},
            {"cycles": (3642649330 * 0.68 + 4963414681 * 78.79) / 79.47},
            ["hybrid", "multiplexed"],
        ),
        (
            "stat_text_multiplexed.txt",
            {"dTLB-load-misses": 1351613090},
            {"load_walks_pki": 0.0957285, "ipc": 0.789571, "walks_pki": None},
            ["multiplexed"],
        ),
    ],
)
def test_published_files(name, events, metrics, flags):
    result = library.stat_files(published(f"perf/{name}"))
    run = json.loads(json.dumps(result.to_dict(), allow_nan=False))["runs"][0]
    assert {it: run["events"][it] for it in events} == events
    expected = {it: value and approx(value, rel=1e-6) for it, value in metrics.items()}
    assert {it: run["metrics"][it] for it in metrics} == expected
    assert run["flags"].get(next(iter(events))) == flags
    assert max(map(len, describe_stat(result).splitlines())) <= 100


def test_runs_that_counted_different_events_are_joined(tmp_path):
    events = list(SMALL.items())
    result = library.stat_files(save(tmp_path / "passes", dict(events[:3]), dict(events[3:])))
    assert list(result.frame()["walk_share"].isna()) == [True, True]
    assert result.configurations[0].metrics["walk_share"] == approx(1642 / 11390)
    assert "counted different events" in result.caveats[0]


def test_repeats_are_averaged_and_unlike_ones_are_doubted(tmp_path):
    alike = library.stat_files(save(tmp_path / "alike", SMALL, HUGE), cpu="sandybridge")
    assert (alike.configurations[0].metrics["cycles"], alike.caveats) == (10_695_000_000, [])
    other = SMALL | {"DTLB_LOAD_MISSES.WALK_COMPLETED": 5_000_000}
    unlike = library.stat_files(save(tmp_path / "unlike", SMALL, other))
    assert "differ by up to 300% in walks" in unlike.caveats[-1]


@pytest.mark.parametrize(("cycles", "is_doubted"), [(11_300_000_000, True), (10**10, False)])
def test_an_expectation_that_the_runs_refute_is_doubted(tmp_path, cycles, is_doubted):
    def repeats(name, events, cycles):
        runs = (events | {"CPU_CLK_UNHALTED.THREAD_P": cycles + it} for it in (0, 10**6, 10**7))
        return save(tmp_path / name, *runs)

    files = [repeats("4K", SMALL, 11_390_000_000), repeats("2M", HUGE, cycles)]
    assert ("trust the runs: 2M." in describe_stat(library.stat_files(files))) == is_doubted


def test_commands_and_folders_tell_configurations_apart(tmp_path):
    def labels(*paths):
        return [it.label for it in library.stat_files(paths).configurations]

    mixed = save(save(tmp_path / "mixed", SMALL, command="./a"), HUGE, command="./b")
    assert labels(mixed) == ["mixed: ./a", "mixed: ./b"]
    twins = [save(tmp_path / folder / "perf.txt", SMALL) for folder in "ab"]
    assert labels(*twins) == list(map(str, twins))


def test_loads_are_compared_where_stores_were_not_counted(tmp_path):
    files = [save(tmp_path / str(count), {"dTLB-load-misses": count}) for count in (8000, 2000)]
    assert row(describe_stat(library.stat_files(files)), "loads: walks") == ["0.250×", "measured"]


def test_many_long_labels_stay_apart_and_lose_no_digit(tmp_path):
    path = save(tmp_path / "perf.txt", SMALL)
    labels = [f"prefetchers in mode {mode} with the default settings" for mode in range(7)]
    text = describe_stat(library.stat_files(dict.fromkeys(labels, path)))
    assert max(map(len, text.splitlines())) <= 100
    assert f"[7] {labels[6]}" in text
    assert text.count("11,390,000,000") == 2 * 7  # Among the totals, and among the events.


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("pebs_skylake.perf.data", ["/usr/local/bin/mmanager"]),
        ("pebs_mem_report_D.txt", ["/usr/local/bin/mmanager"]),
        ("pebs_perf_script.txt", []),
    ],
)
def test_published_recordings(tmp_path, name, modules):
    """Of their 14 samples, only the one at 0x448253ad3300 missed the last TLB."""
    path = published(f"perf/{name}")
    result = library.stat_files(samples=path)
    assert library.stat_files(path) == result
    assert [it.module for it in result.recording.functions] == modules
    text = describe_stat(result)
    assert row(text, "samples of TLB misses") == ["1", "measured"]
    assert row(text, "0x448253a00000") == ["100.0%", "measured"]
    library.write_stat_report(result, tmp_path / "stat.html")
    assert "<td>0x448253a00000</td>" in (tmp_path / "stat.html").read_text()


@pytest.mark.parametrize(("cpu", "share"), [(None, None), ("haswell", 0.25), ("sandybridge", None)])
def test_raw_codes_mean_what_they_do_on_the_named_cpu(tmp_path, cpu, share):
    """On Sandy Bridge these count hits in the L2 TLB."""
    path = save(tmp_path / "perf.txt", {"cycles": 4000, "r1008": 900, "r1049": 100})
    assert library.stat_files(path, cpu=cpu).runs[0].metrics["walk_share"] == share


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"command": ["true"], "pid": 1}, "give one of"),
        ({"saved": ["perf.txt"], "command": ["perf.txt"]}, "write --from perf.txt for the next"),
        ({"saved": ["absent"]}, "cannot read absent"),
        ({"saved": ["."]}, "cannot read ."),
        ({"saved": [__file__.replace("test_stat_files", "turns")]}, "no output of perf stat"),
        ({"saved": ["perf.txt"], "repeats": 2}, "--repeats needs a live measurement"),
        ({"saved": ["perf.txt"], "cpu": "pentium"}, "the presets are"),
        ({"command": ["true"], "duration": 1}, "--duration needs --pid"),
        ({"command": ["true"], "config": ["off"]}, "write LABEL=SETUP"),
        ({"command": ["true"], "config": ["a=", "a=:"]}, "a label of its own"),
        ({"pid": 1, "pages": "2M"}, "--pages needs a program that pagelab starts"),
    ],
)
def test_bad_options(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(save(tmp_path / "perf.txt", SMALL).parent)
    with pytest.raises(PagelabError, match=message):
        stat_cli(**options)


def test_an_output_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    message = error_of("stat", "--report", tmp_path / "no/r.html", "touch", tmp_path / "ran")
    assert "cannot write" in message
    assert list(tmp_path.iterdir()) == []
