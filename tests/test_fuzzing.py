"""A damaged input gives a result or a PagelabError, and gives it soon.

PAGELAB_FUZZ=100 tries a hundred times as many mutations.
"""

import ctypes
import io
import json
import logging
import os
import random
import shutil
import signal
import struct
import traceback
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import openpyxl
import pytest

import pagelab
from mutation import mutate, mutate_binary, mutate_json
from pagelab import _native
from pagelab.big.guest.kernel import find_kernel
from pagelab.campaigns.campaigning import STUDY_OPTIONS
from pagelab.campaigns.plan import read_plan
from pagelab.cli.big_boot import read_script
from pagelab.formats.recordings import read_recording
from pagelab.formats.samples.table import read_samples
from pagelab.host.isolation import choose_pinning
from pagelab.layouts.specs import parse_bases
from pagelab.run.service import Service
from pagelab.sim.memory import describe_memory
from pagelab.sim.values import parse_count
from pagelab.study import summary as study_summary
from pagelab.units import parse_duration, parse_size
from stored_contents import STORED, working_copy
from valid_inputs import BZIMAGE, DRMEMTRACE, PERF_CSV, PERF_DATA, PERF_STREAM, SAMPLES, VALID

EFFORT = float(os.environ.get("PAGELAB_FUZZ", "1"))
MOST_CPU_SECONDS = 2

CPU = pagelab.load_cpu("skylake")
RELEASE = min(STORED.iterdir())


def as_argument(read):
    return lambda path: read(os.fsdecode(path.read_bytes().replace(b"\0", b"")))


def simulate(path):
    pagelab.simulate(path, cpu=CPU, designs=["4k", "thp"]).to_dict()


def simulate_designs(text):
    pagelab.simulate(RELEASE / "imported.trace", cpu=CPU, designs=text.split("\n")).to_dict()


def read_merit(text):
    with suppress(ValueError):
        assert Service(client="c", merit=r"([\d.,]+) requests").read_merit(text[:2000]) > 0


def stat(path):
    json.dumps(pagelab.stat_files(path, cpu=CPU).to_dict(), allow_nan=False)


READERS = {
    "layout": pagelab.read_layouts,
    "spec": as_argument(lambda it: pagelab.build_layout(huge=it)),
    "base": as_argument(lambda it: pagelab.build_layout(bases=parse_bases([it]))),
    "size": as_argument(parse_size),
    "duration": as_argument(parse_duration),
    "count": as_argument(lambda it: parse_count(it, "skip")),
    "cores": as_argument(lambda it: choose_pinning(it, None)),
    "design": as_argument(simulate_designs),
    "merit": as_argument(read_merit),
    "script": read_script,
    "samples": read_samples,
    "cpu": pagelab.load_cpu,
    "campaign": lambda path: read_plan(path, STUDY_OPTIONS),
    "stat": stat,
    "recording": lambda path: read_recording(path).samples,
    "buddyinfo": lambda path: describe_memory(1 << 30, path, compaction=False),
    "trace": simulate,
}


class TooSlow(BaseException):
    pass


@contextmanager
def cpu_limit():
    """Against hangs. It is far above what any reader needs, and ignores the machine's load."""

    def give_up(*_):
        raise TooSlow

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.fixture
def fuzz(tmp_path, caplog):
    """Reads mutations of a valid file, and fails with an example of each kind of fault."""
    caplog.set_level(logging.ERROR, "pagelab")

    def run(path, read, rounds, damage=mutate):
        valid, faults = path.read_bytes(), {}
        read(path)
        for seed in range(round(rounds * EFFORT)):
            path.write_bytes(damage(valid, random.Random(f"{path.name}/{seed}")))
            try:
                with cpu_limit():
                    read(path)
            except pagelab.PagelabError:
                pass
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # A panic in Rust is no Exception.
                frames = traceback.extract_tb(error.__traceback__)
                place = ([it for it in frames if "/pagelab/" in it.filename] or frames)[-1]
                kind = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
                kept = shutil.copy(path, tmp_path / f"fault-{seed}")
                faults.setdefault(kind, f"{kind}: {str(error)[:120]!r} on {kept}")
        path.write_bytes(valid)
        assert not faults, "\n".join(["", *faults.values()])

    return run


@pytest.mark.parametrize("name", VALID)
def test_a_damaged_file_is_read_or_refused(fuzz, tmp_path, name):
    path = tmp_path / f"{name}.toml"
    path.write_bytes(VALID[name])
    fuzz(path, READERS[name.partition("-")[0]], 25)


def test_a_damaged_table_is_fitted_or_refused(fuzz, tmp_path):
    (tmp_path / "runs.csv").write_text(SAMPLES)
    fuzz(tmp_path / "runs.csv", lambda it: pagelab.fit(it).save(tmp_path / "model.json"), 2)


def test_a_damaged_model_predicts_or_is_refused(fuzz, tmp_path):
    model = Path(shutil.copy(RELEASE / "model.json", tmp_path))
    for damage in (mutate, mutate_json):
        fuzz(model, lambda it: pagelab.predict(it, RELEASE / "samples.csv"), 8, damage)


@pytest.mark.parametrize("name", ["perf.out", "time.out"])
def test_a_damaged_mosmodel_folder_is_read_or_refused(fuzz, tmp_path, name):
    for layout in ("layout1", "layout2"):
        (folder := tmp_path / "experiments/random_window_2m" / layout / "repeat1").mkdir(
            parents=True
        )
        (folder / "perf.out").write_text(PERF_CSV)
        (folder / "time.out").write_text("seconds-elapsed,2.5\nuser-time-seconds,2.0\n")
    fuzz(folder / name, lambda _: pagelab.import_mosmodel(tmp_path), 15)


STUDY = "campaign/programs/*/machine-*"
#: A fixture, and what reads it and then uses it.
USES = [
    *((f"{STUDY}/{it}", "report") for it in ("journal.jsonl", "study.json", "simulation.json")),
    *((f"{STUDY}/{it}", "advise") for it in ("summary.json", "advice/*s.json", "simulation.json")),
    *((f"{STUDY}/{it}", "sim") for it in ("model.json", "simulation.json")),
    ("server/journal.jsonl", "report"),
    ("campaign/programs/*/on-*.job.json", "campaign"),
    ("sim.json", "sim-report"),
    ("stat.json", "stat-report"),
]


@pytest.mark.parametrize(("pattern", "use"), USES)
def test_a_damaged_file_of_ours_is_used_or_refused(fuzz, tmp_path, monkeypatch, pattern, use):
    def refuse(*_):
        raise pagelab.PagelabError("left out")

    # Fitting, drawing and jobs take seconds.
    monkeypatch.setattr(study_summary, "fit_models", refuse)
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")
    monkeypatch.setattr("pagelab.campaigns.local.LocalExecutor.start", refuse)
    home = working_copy(RELEASE, tmp_path)
    (study,), report = home.glob(STUDY), tmp_path / "report.html"
    uses = {
        "report": lambda it: pagelab.build_report(it.parent),
        "advise": lambda _: pagelab.advise(study, budget="8M", run=False),
        "sim": lambda _: pagelab.simulate(study=study, designs="tps", limit=1000).to_dict(),
        "campaign": lambda _: pagelab.campaign(home / "campaign.toml", home / "campaign"),
        "sim-report": lambda it: pagelab.write_sim_report(pagelab.Simulation.load(it), report),
        "stat-report": lambda it: pagelab.write_stat_report(pagelab.Stat.load(it), report),
    }
    paths = list(home.glob(pattern))
    assert paths
    for path in paths:
        fuzz(path, uses[use], 1, mutate_json)


@pytest.mark.parametrize("valid", [PERF_DATA, PERF_STREAM], ids=["file", "stream"])
def test_damaged_perf_data_is_read_or_refused(fuzz, tmp_path, valid):
    (tmp_path / "perf.data").write_bytes(valid)
    assert read_recording(tmp_path / "perf.data").regions() == {1 << 21: 3, 2 << 21: 3}
    fuzz(tmp_path / "perf.data", READERS["recording"], 8, mutate_binary)


@pytest.mark.parametrize("valid", [PERF_DATA, PERF_STREAM], ids=["file", "stream"])
@pytest.mark.parametrize(
    ("claim", "absurd"),
    [
        (struct.pack("<II", 1, 64), struct.pack("<II", 2**32 - 1, 64)),
        (struct.pack("<HHQ", 2, 48, 8), struct.pack("<HHQ", 2, 48, 2**62)),
        (struct.pack("<HHQ", 2, 48, 8), struct.pack("<HHQ", 2, 48, 2**63)),
    ],
    ids=["events", "length", "panic"],
)
def test_perf_data_that_asks_for_all_memory_is_refused(tmp_path, valid, claim, absurd):
    (tmp_path / "perf.data").write_bytes(valid.replace(claim, absurd))
    with pytest.raises(pagelab.PagelabError, match="it is damaged; record again"):
        read_recording(tmp_path / "perf.data")


def test_a_damaged_program_is_classified_and_its_lines_looked_up(fuzz, tmp_path, c_program):
    def read(path):
        _native.front_end(bytes(path))
        return json.loads(_native.source_lines(path, list(range(0x1000, 0x1600, 0x40))))

    program = Path(shutil.copy(c_program("stored_sample", "-g"), tmp_path))
    assert any(it["line"] and it["function"] == "main" for calls in read(program) for it in calls)
    fuzz(program, read, 60, mutate_binary)


def test_a_damaged_kernel_is_taken_or_refused(fuzz, tmp_path):
    (tmp_path / "bzImage").write_bytes(BZIMAGE)
    fuzz(tmp_path / "bzImage", find_kernel, 50, mutate_binary)


def test_a_kernel_that_ends_within_its_header_is_refused(tmp_path):
    for length in range(0x206, 0x238):
        (tmp_path / "bzImage").write_bytes(bytes(0x202) + BZIMAGE[0x202:length])
        with pytest.raises(pagelab.PagelabError, match="cut short"):
            find_kernel(tmp_path / "bzImage")


@pytest.mark.parametrize(
    "number", ["9" * 5000, "9" * 20_000 + "G", "0." + "9" * 5000 + "%"], ids=len
)
def test_an_endless_number_is_refused_at_once(number):
    for design in (f"colt:entries={number}", f"thp:cores={number}", f"thp:memory={number}"):
        with cpu_limit(), pytest.raises(pagelab.PagelabError):
            simulate_designs(design)
    with cpu_limit(), pytest.raises(pagelab.PagelabError):
        parse_count(f"{number}x", "skip")


def test_a_stored_number_beyond_any_float_is_refused(tmp_path):
    fields = json.loads((RELEASE / "sim.json").read_text()) | {"instructions": 10**400}
    (tmp_path / "sim.json").write_text(json.dumps(fields))
    with pytest.raises(pagelab.PagelabError, match="not a finite number"):
        pagelab.Simulation.load(tmp_path / "sim.json")


def mutate_a_member(archive, draw):
    """Within the archive, whose checksums would catch nearly everything."""
    damaged = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(damaged, "w") as new:
        chosen = draw.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 12])
        for name in old.namelist():
            new.writestr(name, mutate(old.read(name), draw) if name == chosen else old.read(name))
    return damaged.getvalue()


@pytest.mark.parametrize("damage", [mutate_binary, mutate_a_member])
def test_a_damaged_workbook_is_read_or_refused(fuzz, tmp_path, damage):
    book = openpyxl.Workbook()
    for line in SAMPLES.splitlines():
        book.active.append([int(it) if it.isdigit() else it for it in line.split(",")])
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "runs.xlsx")
    fuzz(tmp_path / "runs.xlsx", read_samples, 20, damage)


def test_a_damaged_folder_of_threads_is_simulated_or_refused(fuzz, tmp_path):
    (folder := tmp_path / "trace").mkdir()
    for thread in (1, 2):
        timestamp = (28, 2, 100 + thread)
        records = [DRMEMTRACE[0], (22, 4, thread), DRMEMTRACE[2], timestamp, *DRMEMTRACE[3:]]
        packed = b"".join(struct.pack("<HHQ", *it) for it in records)
        (folder / f"{thread}.trace").write_bytes(packed)
    fuzz(folder / "1.trace", lambda _: simulate(folder), 25, mutate_binary)


def zstd(verb, data, *level):
    result = ctypes.create_string_buffer(1 << 20)
    call = getattr(ctypes.CDLL("libzstd.so.1"), f"ZSTD_{verb}")
    length = call(result, ctypes.c_size_t(len(result)), data, ctypes.c_size_t(len(data)), *level)
    assert length >= 0
    return result[:length]


def mutate_a_frame(trace, draw):
    """Within the compression, whose checksum would catch nearly everything."""
    frames, at = [], 16
    while at < len(trace):
        kind, length = struct.unpack_from("<II", trace, at)
        frames.append((kind, trace[at + 8 : (at := at + 8 + length)]))
    chosen = draw.randrange(len(frames))
    kind, packed = frames[chosen]
    contents = bytearray(zstd("decompress", packed))
    if kind:
        contents = mutate(bytes(contents), draw)
    else:
        at = draw.randrange(min(len(contents), draw.choice([40, 400, 400, len(contents)])))
        contents[at : at + 1] = draw.choice([draw.randbytes(1), b"\0", b"\xff" * 9 + b"\1"])
    frames[chosen] = kind, zstd("compress", bytes(contents), 1)
    return trace[:16] + b"".join(struct.pack("<II", kind, len(it)) + it for kind, it in frames)


@pytest.mark.parametrize("damage", [mutate, mutate_a_frame])
def test_a_damaged_trace_of_ours_is_simulated_or_refused(fuzz, tmp_path, damage):
    (tmp_path / "lackey").write_bytes(VALID["trace-lackey"])
    pagelab.import_trace(tmp_path / "lackey", tmp_path / "ours")
    fuzz(tmp_path / "ours", simulate, 25, damage)


@pytest.mark.parametrize("name", ["pages.trace", "lines.trace"])
def test_a_damaged_recorded_trace_is_simulated_or_refused(fuzz, tmp_path, name):
    def read(path):
        pagelab.simulate(path, cpu=CPU, designs=["4k", "thp", "tps", "rmm"], profile=True).to_dict()

    fuzz(Path(shutil.copy(RELEASE / name, tmp_path)), read, 10, mutate_a_frame)
