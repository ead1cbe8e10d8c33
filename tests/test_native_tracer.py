"""The native tracer, against native runs and against Valgrind."""

import itertools
import os
import random
import sys
from pathlib import Path

import pytest

import pagelab as library
from catalogue import PROGRAMS
from pagelab.errors import PagelabError
from pagelab.sim.bursts import WHOLE, Bursts
from pagelab.sim.estimates import estimates
from pagelab.sim.results import Sampling
from support import BIN, SMALL_GUPS, WORKLOAD, error_of, output_of, pagelab, pagelab_json, python

#: A thread goes from phase to phase as often as it can, natively or not between the bursts.
DENSE = Bursts(exact=1000, youth=0, warm_up=20_000, measured=20_000, budget_percent=1000)
WAYS = {
    "whole": WHOLE,
    "dense": DENSE,
    "young": Bursts(exact=1000, youth=2**64 - 1, warm_up=20_000, measured=20_000),
}
LOOKUPS = """
table = {key * 7919: str(key) for key in range(150_000)}
sum(len(table[step * 104729 % 150_000 * 7919]) for step in range(150_000))
"""
CASES = [
    "interrupted",
    "faults",
    "rewrites",
    "long_doubles",
    "pending_exception",
    "threads",
    "children",
]
MILLIONS = {"calls": "100", "dispatch": "60", "objects": "5", "x87": "400"}
#: It counts in long doubles, which keep the tracer from its MMX registers.
SEQ = ["sh", "-c", "seq -f %g 1 0.25 600000 >/dev/null"]


@pytest.fixture
def traced(tmp_path, capfd):
    """What a command prints under the tracer, and the trace's description."""

    def run(command, bursts):
        info = library.trace(list(map(str, command)), tmp_path / "trace", sample=bursts)
        printed = capfd.readouterr()
        assert info.failure is None, printed.err
        return printed.out, info

    return run


def counts(command, **options):
    simulation = library.simulate_command(command, cpu="skylake", designs="4k", **options)
    return simulation, simulation.results[0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_a_program_cannot_tell_that_it_is_translated(traced, c_program, case, way):
    printed, info = traced([c_program("translated"), case], WAYS[way])
    assert printed == "intact\n"
    assert way == "whole" or info.sampling.bursts > 3


@pytest.mark.parametrize("way", ["whole", "dense"])
@pytest.mark.parametrize("case", ["interrupted", "threads", "children"])
def test_nor_can_a_static_one(traced, c_program, case, way):
    assert traced([c_program("translated", "-static"), case], WAYS[way])[0] == "intact\n"


@pytest.mark.parametrize("way", WAYS)
def test_a_library_may_take_the_place_of_another(traced, c_program, way):
    libraries = [c_program("translated", "-shared", f"-DANSWER={it}") for it in range(2)]
    assert traced([c_program("translated"), "reloads", *libraries], WAYS[way])[0] == "intact\n"


@pytest.mark.parametrize(
    ("closing", "way"),
    [*itertools.product(["range", "each", "reuse"], ["whole", "young"]), ("range", "dense")],
)
def test_a_program_may_close_the_descriptors_that_it_does_not_know(traced, c_program, closing, way):
    printed, info = traced([c_program("closer"), closing], WAYS[way])
    assert (printed, info.exit_status) == ("intact\n", 0)


def test_an_emulators_guest_leaves_the_pools_to_the_emulator(traced):
    command = ["qemu-x86_64", sys.executable, "-Sc", "print(len(b'x' * 9_000_000))"]
    assert pagelab("run", "--", *command).stdout == traced(command, WHOLE)[0] == "9000000\n"


def test_a_third_of_the_time_in_generated_code_may_hide_most_misses():
    """PyPy's lookups in a dictionary had 3.6 times the estimated walks, at 2.6 times the rate."""
    bursts = [{"weight": 100, "walks": 100_000}] * 100
    sampling = Sampling(
        bursts=100, warm_up=1, measured=10_000, covered=1, abandoned=0, generated=0.35
    )
    found = estimates({"walks": 10**7}, 10**8, bursts, sampling, 0)["walks"]
    assert found.high > 3.6 * 10**7
    assert found.rate_high > 2.6 * 100


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_kind_of_program_prints_the_same_in_dense_bursts(traced, name, tmp_path):
    command = PROGRAMS[name](tmp_path, "96").command
    printed, info = traced(command, DENSE)
    assert printed == output_of(command)
    assert info.sampling.bursts > 0 == info.sampling.abandoned


@pytest.mark.parametrize("name", ["gups", "gzip", "sort", "python"])
def test_a_whole_trace_agrees_with_valgrinds(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    generator, text = random.Random(1), tmp_path / "numbers"
    text.write_text("".join(f"{generator.getrandbits(60)}\n" for _ in range(150_000)))
    command = {
        "gups": SMALL_GUPS,
        "gzip": ["gzip", "-kf", str(text)],
        "sort": ["sort", "--parallel=1", "-S64M", "-o", os.devnull, str(text)],
        "python": [sys.executable, "-S", "-c", LOOKUPS],
    }[name]
    (ours, row), (theirs, oracle) = (counts(command, tracer=it) for it in ("native", "valgrind"))
    # Only Valgrind sees the dynamic linker at work, and it has libc choose other routines.
    assert ours.instructions == pytest.approx(theirs.instructions, rel=0.05)
    assert row.walks == pytest.approx(oracle.walks, rel=0.01, abs=100)
    assert row.memory.faults == pytest.approx(oracle.memory.faults, rel=0.01, abs=200)


def test_only_the_lanes_that_a_mask_allows_count(c_program):
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU lacks AVX-512")
    program = c_program("translated")
    few, many = (counts([program, "masks", it], tracer="native")[1] for it in ("1000", "2000"))
    assert many.memory.faults - few.memory.faults == pytest.approx(8000, abs=5)


@pytest.mark.parametrize("bursts", [True, DENSE], ids=["default", "timed"])
def test_bursts_estimate_the_whole_trace(bursts):
    command = [WORKLOAD, "gups", "--size", "64M", "--updates", "20M"]
    whole, exact = counts(command, tracer="native")
    sampled, row = counts(command, sample=bursts, profile=True)
    assert row.walks / sampled.instructions == pytest.approx(exact.walks / whole.instructions, 0.2)
    assert row.walks == pytest.approx(exact.walks, rel=0.35)
    assert row.intervals["walks"].low < row.walks < row.intervals["walks"].high
    assert sum(it.walks for it in row.profile) == row.with_fetches().walks
    assert (row.memory, row.cold_walks, whole.sampling) == (None, None, None)


@pytest.mark.parametrize("is_generated", [False, True])
def test_intervals_hold_the_totals_of_generated_code_too(c_program, is_generated):
    command = [c_program("generated"), *["copy"] * is_generated]
    (_, exact), (sampled, row) = counts(command, tracer="native"), counts(command, sample=True)
    assert (sampled.sampling.generated > 0.5) == is_generated
    assert any("generated code" in it for it in sampled.caveats) == is_generated
    assert row.intervals["l1_misses"].low < exact.l1_misses < row.intervals["l1_misses"].high


@pytest.mark.parametrize("case", [*MILLIONS, "seq"])
def test_a_threads_speed_is_found_however_much_counting_slows_it(c_program, case):
    command = SEQ if case == "seq" else [c_program("branchy"), case, MILLIONS[case]]
    counted, _ = counts(command, sample=Bursts(youth=2**64 - 1))
    timed, _ = counts(command, sample=Bursts(youth=0))
    assert 0.55 < timed.instructions / counted.instructions < 1.8


@pytest.mark.parametrize(("slowing", "error"), [(0, 0.1), (0.2, 0.1), (0.6, 0.21)])
def test_an_interval_grows_with_the_time_that_was_taken_off(slowing, error):
    sampling = Sampling(bursts=1000, warm_up=3, measured=1, covered=1, abandoned=0, slowing=slowing)
    bursts = [{"weight": 1, "walks": 1000}] * 1000
    found = estimates({"walks": 10**6}, 1000, bursts, sampling, 0)["walks"]
    assert found.high - 10**6 == pytest.approx(1.96 * error * 10**6, rel=0.01)


def test_the_tracer_tells_how_much_time_it_has_taken_off(c_program):
    commands = [[c_program("branchy"), case, MILLIONS[case]] for case in ("objects", "calls")]
    little, much = (counts(it, sample=Bursts(youth=0))[0].sampling.slowing for it in commands)
    assert 0 < little < 0.25 < much < 0.6


def test_walks_that_a_full_tlb_would_have_spared_lie_above_the_lower_bound(c_program):
    """It moves on to other pages between two bursts, but has few at a time."""
    command = [c_program("generated")]
    (_, exact), (_, row) = counts(command, tracer="native"), counts(command, sample=True)
    assert row.intervals["walks"].low < exact.walks < row.walks / 1.5


def test_a_tlb_that_the_warm_up_cannot_fill_is_named():
    command = [WORKLOAD, "gups", "--size", "256M", "--updates", "10M"]
    simulation, _ = counts(command, sample=True, sweep={"l2.entries": [1536, 6 << 16]})
    [caveat] = simulation.caveats
    assert "does not fill the L2 TLB" in caveat
    assert [it.design in caveat for it in simulation.results] == [False, True]


def test_no_restartable_sequence_is_registered(traced):
    source = (
        "print(ctypes.c_uint.in_dll(libc, '__rseq_size').value, call('syscall', 334, 0, 0, 0, 0))"
    )
    printed, _ = traced(python(source, "print(os.strerror(ctypes.get_errno()))"), Bursts())
    assert printed == "0 -1\nFunction not implemented\n"


def test_a_sampled_trace_replays_and_says_what_it_is(tmp_path):
    command = [WORKLOAD, "gups", "--size", "64M", "--updates", "20M"]
    info, done = pagelab_json("trace", "--sample", "-o", tmp_path / "trace", "--", *command)
    assert (info["source"], done.stdout) == ("sampled", output_of(command))
    flags = ["--cpu=skylake", "--design=4k", "--huge=all", "--report", tmp_path / "report.html"]
    result, done = pagelab_json("sim", tmp_path / "trace", *flags)
    small, huge = result["results"]
    assert result["instructions"] == info["instructions"]
    assert huge["walks"] < small["walks"] / 100
    for text in (done.stdout, (tmp_path / "report.html").read_text()):
        assert "every count is an estimate" in text
        assert "95% intervals" in text
    assert "first touch" in error_of("sim", tmp_path / "trace", "--design=thp")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--design=tps"], "every first touch"),
        (["--limit=1M"], "need a whole trace"),
        (["--no-pools"], "have the pools"),
        (["--tracer=valgrind"], "only the native tracer"),
    ],
)
def test_what_bursts_cannot_give_is_refused_before_the_program_runs(tmp_path, flags, words):
    assert words in error_of("sim", "--sample", *flags, "--", "touch", tmp_path / "ran")
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_translated_ends_a_burst_and_spoils_a_whole_trace(traced, c_program):
    command = [c_program("translated"), "far_return"]
    printed, info = traced(command, Bursts())
    assert (printed, info.sampling.abandoned) == ("intact\n", 1)
    with pytest.raises(PagelabError, match="cannot translate the instruction at 0x"):
        traced(command, WHOLE)


def test_what_the_program_leaves_running_is_traced_to_its_end(tmp_path):
    script = f"(sleep 0.3; {' '.join(SMALL_GUPS)} > {tmp_path}/late) &"
    assert counts(["sh", "-c", script], tracer="native")[1].walks > 100_000
    assert (tmp_path / "late").read_text() == output_of(SMALL_GUPS)


def test_a_limit_ends_the_program(capfd):
    simulation, _ = counts([WORKLOAD, "gups", "--updates=90M"], tracer="native", limit="3M")
    assert simulation.instructions == pytest.approx(3e6, rel=0.01)
    assert capfd.readouterr().out == ""


def test_it_needs_no_privilege(unprivileged):
    done = pagelab("sim", "--sample", "--", *SMALL_GUPS, **unprivileged[1])
    assert done.stdout.startswith(output_of(SMALL_GUPS))


def test_without_valgrind_or_a_compiler_stat_and_study_still_count(tmp_path, thp):
    bare = {"env": os.environ | {"PATH": str(BIN)}}
    flags = ["-o", tmp_path, "--cpu=skylake", "--layouts=3", "--repeats=1", "--no-warm-memory"]
    pagelab("study", *flags, "--", *SMALL_GUPS, **bare)
    assert library.simulate(tmp_path / "program.trace").results[0].walks > 100_000
    assert "simulated" in pagelab("stat", "--", *SMALL_GUPS, **bare).stdout
