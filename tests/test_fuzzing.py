"""A damaged input gives a result or a PagelabError, and gives it soon.

PAGELAB_FUZZ=100 tries a hundred times as many mutations.
"""

import ctypes
import gzip
import json
import logging
import os
import random
import shutil
import signal
import struct
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

import pagelab
from mutation import mutate
from pagelab.campaigns.plan import read_plan
from pagelab.layouts.specs import parse_bases
from pagelab.measure.sampling import read_recording
from pagelab.models.table import read_samples
from pagelab.sim.memory import describe_memory
from pagelab.units import parse_duration, parse_size
from pagelab.workflows.campaigning import STUDY_OPTIONS

ROOT = Path(__file__).parents[1]
EFFORT = float(os.environ.get("PAGELAB_FUZZ", "1"))
MOST_CPU_SECONDS = 2

EVENTS = ["cycles", "instructions", "dtlb_load_misses.walk_active", "page-faults"]
COUNTS = dict(zip(EVENTS, [9000000, 7000000, 800000, 600], strict=True))
PERF_TEXT = "".join(
    [
        " Performance counter stats for 'prog' (3 runs):\n\n",
        "              1.50 msec task-clock     #    0.9 CPUs utilized  ( +-  1.00% )\n",
        *(f"{count:>18,}      {name}      (50.00%)\n" for name, count in COUNTS.items()),
        "\n       1.500000000 seconds time elapsed\n\n       1.200000000 seconds user\n",
    ]
)
PERF_CSV = "".join(f"{count},,{name},1000000,50.00,,\n" for name, count in COUNTS.items())
PERF_INTERVALS = "".join(
    f"{second}.000100000,CPU{cpu},{line}\n"
    for second in (1, 2)
    for cpu in (0, 1)
    for line in PERF_CSV.splitlines()
)
PERF_JSON = "".join(
    json.dumps({"counter-value": f"{count}.0", "unit": "", "event": name, "pcnt-running": 50.0})
    + "\n"
    for name, count in COUNTS.items()
)
SAMPLES = "layout,runtime,l2_hits,walks,walk_cycles\n" + "".join(
    f"l{it},{9000 + 85 * it + it % 3},{50 - it},{it},{40 * it}\n" for it in range(1, 7)
)
TEXTS = {
    "layout": "type,pageSize,startOffset,endOffset\nbrk,-1,0,1G\nbrk,2097152,0,4194304\n",
    "layout-lists": "pool_type,pool_size,ragions_list_2mb,offset_2mb,ragions_list_1gb,offset_1gb\n"
    "brk,4GB,[0-8,12],0,[1],0\nmmap,200MB,[],0,[],0\n",
    "layout-flags": "-fps 1GB -bps 90112 -aps 2GB -as1 0 -ae1 0 -as2 2MB -ae2 4MB\n",
    "spec": "mmap:1G-2G:1G",
    "base": "mmap:2G",
    "size": "1,024.0 MiB",
    "duration": "1.5e2 ms",
    "samples": SAMPLES,
    "cpu": (ROOT / "python/pagelab/host/presets/skylake.toml").read_text(),
    "campaign": (ROOT / "examples/campaign.toml").read_text(),
    "stat": PERF_TEXT,
    "stat-csv": PERF_CSV,
    "stat-intervals": PERF_INTERVALS,
    "stat-json": PERF_JSON,
    "recording": "".join(
        f"            prog  71/71  10.00000{it}:          3 stlb_miss_loads:     "
        f"2000002{it}0000           40100{it} main+0x1 (/bin/prog)\n"
        for it in range(3)
    ),
    "recording-mem": "# PID, TID, IP, ADDR, LOCAL WEIGHT, DSRC, SYMBOL\n"
    + "71 71 0x401000 0x200000200000 225 0x11a68100242 /bin/prog:main\n" * 2,
    "recording-bins": "PAGE_NUMBER,PAGE_TYPE,NUM_ACCESSES\n0,brk,10\n3,anon,7\n0,unknown,1\n",
    "buddyinfo": "Node 0, zone   Normal" + "    120" * 11 + "\n",
    "trace-lackey": "==1== Lackey\n" + "I  00401000,3\n L 7ff000120,8\n S 00601040,4\n" * 4,
    "trace-pin": "0x401000: R 0x7ff000120\n0x401003: W 0x601040\n" * 4 + "#eof\n",
    "trace-dinero": "i 401000 3\nr 7ff000120 8\nw 601040 4\n" * 4,
}
DRMEMTRACE = [(25, 0, 7), (22, 4, 1), (24, 4, 1), (10, 3, 0x401000), (0, 8, 0x601040), (26, 0, 0)]
VALID = {name: text.encode() for name, text in TEXTS.items()} | {
    "trace-drmemtrace": b"".join(struct.pack("<HHQ", *it) for it in DRMEMTRACE),
    "trace-champsim": struct.pack("<8Q", 0x7F0000401000, 0, 0x7F0000601040, 0, 0, 0, 0, 0) * 4,
    "trace-gz": gzip.compress(TEXTS["trace-lackey"].encode(), mtime=0),
}
CPU = pagelab.load_cpu("skylake")


def as_argument(read):
    return lambda path: read(os.fsdecode(path.read_bytes().replace(b"\0", b"")))


def simulate(path):
    pagelab.simulate(path, cpu=CPU, designs=["4k", "thp"]).to_dict()


def stat(path):
    json.dumps(pagelab.stat_files(path, cpu=CPU).to_dict(), allow_nan=False)


READERS = {
    "layout": pagelab.read_layouts,
    "spec": as_argument(lambda it: pagelab.build_layout(huge=it)),
    "base": as_argument(lambda it: pagelab.build_layout(bases=parse_bases([it]))),
    "size": as_argument(parse_size),
    "duration": as_argument(parse_duration),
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
                place = [it for it in frames if "/pagelab/" in it.filename][-1]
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
    fuzz(tmp_path / "runs.csv", lambda it: pagelab.fit(it).save(tmp_path / "model.json"), 4)


def test_a_damaged_model_predicts_or_is_refused(fuzz, tmp_path):
    (tmp_path / "runs.csv").write_text(SAMPLES)
    pagelab.fit(tmp_path / "runs.csv").save(tmp_path / "model.json")
    fuzz(tmp_path / "model.json", lambda it: pagelab.predict(it, tmp_path / "runs.csv"), 20)


@pytest.mark.parametrize("name", ["perf.out", "time.out"])
def test_a_damaged_mosmodel_folder_is_read_or_refused(fuzz, tmp_path, name):
    for layout in ("layout1", "layout2"):
        (folder := tmp_path / "experiments/random_window_2m" / layout / "repeat1").mkdir(
            parents=True
        )
        (folder / "perf.out").write_text(PERF_CSV)
        (folder / "time.out").write_text("seconds-elapsed,2.5\nuser-time-seconds,2.0\n")
    fuzz(folder / name, lambda _: pagelab.import_mosmodel(tmp_path), 15)


@pytest.mark.parametrize("name", ["journal.jsonl", "study.json", "simulation.json"])
def test_a_damaged_study_is_summarised_or_refused(fuzz, gups_study, tmp_path, monkeypatch, name):
    def no_fit(_):
        raise pagelab.PagelabError("left out")

    # Fitting and drawing take seconds.
    monkeypatch.setattr("pagelab.runner.summary.fit_models", no_fit)
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")
    study = shutil.copytree(gups_study[0], tmp_path / "study")
    fuzz(study / name, lambda _: pagelab.build_report(study), 3)


def zstd(verb, data, *level):
    result = ctypes.create_string_buffer(1 << 18)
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
        at = draw.randrange(min(len(contents), 400))
        contents[at : at + 1] = draw.choice([draw.randbytes(1), b"\0", b"\xff" * 9 + b"\1"])
    frames[chosen] = kind, zstd("compress", bytes(contents), 1)
    return trace[:16] + b"".join(struct.pack("<II", kind, len(it)) + it for kind, it in frames)


@pytest.mark.parametrize("damage", [mutate, mutate_a_frame])
def test_a_damaged_trace_of_ours_is_simulated_or_refused(fuzz, tmp_path, damage):
    (tmp_path / "lackey").write_bytes(VALID["trace-lackey"])
    pagelab.import_trace(tmp_path / "lackey", tmp_path / "ours")
    fuzz(tmp_path / "ours", simulate, 25, damage)
