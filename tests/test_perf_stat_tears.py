"""The program's own output in the middle of perf's rows, in every format and at every field."""

import pytest

from pagelab.formats.perf_stat import blocks, parse_perf_stat
from pagelab.formats.perf_stat.csv_rows import csv_row

COUNTS = {"page-faults": ("", "100"), "task-clock": ("msec", "2.50"), "cycles": ("", "7000")}
SHARE = "50.00"


def fields(form, time, cpu, event):
    """A row, in the pieces that perf 6.1 writes with one system call each."""
    unit, count = COUNTS[event]
    if form == "json":
        start = [time and f'{{"interval" : {time:.9f}, ', cpu and f'"cpu" : "{cpu[3:]}", ']
        rest = [f'"counter-value" : "{count}", ', f'"unit" : "{unit}", ', f'"event" : "{event}", ']
        rest += [
            f'"event-runtime" : 4000000, "pcnt-running" : {SHARE}, ',
            '"metric-value" : 0',
            "}",
        ]
        return [*"{" * (not time), *filter(None, start), *rest, "\n"]
    if form == "text":
        start = [time and f"{time:16.9f} ", cpu and f"{cpu:11}"]
        rest = [f"{count:>18} ", f"{unit:5}", f"{event:32}", " #    1.50 K/sec   ", f"  ({SHARE}%)"]
    else:
        start = [time and f"{time:16.9f}{form}", cpu and cpu + form]
        rest = [count + form, unit + form, event, f"{form}4000000{form}{SHARE}", 2 * form]
    return [*filter(None, start), *rest, "\n"]


def torn(form, times, cpus, output):
    """The whole output, with `output` before each piece of the first, a middle and the last row."""
    rows = [fields(form, time, cpu, it) for time in times for it in COUNTS for cpu in cpus]
    if form == "text" and not times[0]:
        rows = [[" Performance counter stats for ", "'system wide'", ":\n"], *rows]
        rows.append(["\n", "       1.000000000 seconds time elapsed", "\n"])
    for at in (0, len(rows) // 2, len(rows) - 1):
        for cut in range(len(rows[at])):
            pieces = [*rows[:at], [*rows[at][:cut], output, *rows[at][cut:]], *rows[at + 1 :]]
            (run,) = parse_perf_stat("".join(map("".join, pieces)), "perf.out")
            yield run


FORMS = pytest.mark.parametrize("form", ["text", ",", "\t", "json"])


@FORMS
@pytest.mark.parametrize("cpus", [[""], ["CPU0", "CPU1"]])
@pytest.mark.parametrize("output", ["\n", "3 pages, 7 left\n", "two\nlines\n"])
def test_whole_lines_of_output_leave_intervals_whole(form, cpus, output):
    rows = 3 * len(cpus)
    for run in torn(form, [1, 2, 3], cpus, output):
        assert run.quantities == {"faults": 100 * rows, "cycles": 7000 * rows}
        assert {name: it.running for name, it in run.events.items()} == dict.fromkeys(COUNTS, 0.5)


@FORMS
@pytest.mark.parametrize("times", [[1, 2, 3], [1, 2], [None]])
@pytest.mark.parametrize("output", ["done", ".", "one\n2\n3", "300 pages\n"])
def test_any_other_output_gives_the_right_sum_or_none(form, times, output):
    rows = 2 * len(times)
    for run in torn(form, times, ["CPU0", "CPU1"], output):
        assert run.quantities.items() <= {"faults": 100 * rows, "cycles": 7000 * rows}.items()
        assert run.quantities


def test_one_lost_row_among_hundreds_counts_if_its_cpu_did_the_work():
    def faults(lost):
        rows = (
            f"{time:16.9f},CPU{cpu},{'n/a' if (time, cpu) == (2, lost) else 1 if cpu else 9000},,"
            "faults,4000000,100.00,,"
            for time in (1, 2, 3)
            for cpu in range(64)
        )
        return parse_perf_stat("\n".join(rows), "perf.out")[0].quantities.get("faults")

    assert (faults(lost=0), faults(lost=5)) == (None, 3 * (9000 + 63) - 1)


def test_a_long_log_around_the_rows_is_passed_over_cheaply(monkeypatch):
    parsed = []
    monkeypatch.setattr(blocks, "csv_row", lambda *line: parsed.append(line) or csv_row(*line))
    log = "2024-01-01 12:00:01 GET /index.html, 200; 31 ms\n" * 1000
    (run,) = parse_perf_stat(f"{log}7,,cycles,4000000,100.00,,\n{log}", "perf.out")
    assert (run.quantities, len(parsed)) == ({"cycles": 7}, 1)
