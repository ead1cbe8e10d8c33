"""Random calls, valid or not, against the pools and against the kernel."""

import functools
from contextlib import nullcontext

import pytest

from support import MIB, STRIPES, hugetlb_pages, output_of, pagelab

pytestmark = pytest.mark.usefixtures("thp")

#: pagelab's options, and how much of the kernel's behaviour they promise.
CASES = {
    "4k": ([], "exact"),
    "strict": (["--strict", "--huge=all"], "exact"),
    "strict stripes": (["--strict", *STRIPES], "exact"),
    "2m": (["--huge=all"], "lenient"),
    "stripes": (STRIPES, "lenient"),
    "rule": (["--above=1M", "--max-pages=2"], "lenient"),
    "hugetlb": (["--backing=hugetlb", "--huge=all"], "lenient"),
    "hugetlb stripes": (["--backing=hugetlb", *STRIPES], "lenient"),
    "hugetlb rule": (["--backing=hugetlb", "--above=1M"], "lenient"),
    "strict hugetlb": (["--strict", "--backing=hugetlb", "--huge=all"], "exact"),
}


OBJECT_STRIPES = [f"--huge={pool}:{at}M-{at + 4}M" for pool in ("shared", "file") for at in (2, 8)]
#: What the arena holds, and pagelab's options.
OBJECT_CASES = [
    ("shared", []),
    ("shared", ["--huge=all"]),
    ("shared", OBJECT_STRIPES),
    ("file", ["--huge=file"]),
    ("file", OBJECT_STRIPES),
    ("whole", ["--backing=hugetlb", "--huge=shared"]),
    ("unforked", ["--backing=hugetlb", "--huge=shared"]),
    ("unforked", ["--backing=hugetlb", *OBJECT_STRIPES]),
]


def expect_kernels_answers(options, program, lines):
    with hugetlb_pages(2 * MIB, 150) if "--backing=hugetlb" in options else nullcontext():
        ours = pagelab("run", *options, "--", *program).stdout.splitlines()
    theirs = kernels_answers(*program)
    assert len(ours) == len(theirs) == lines
    assert (
        next((pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]), None) is None
    )


@functools.cache
def kernels_answers(*program):
    return output_of(program).splitlines()


@pytest.mark.parametrize(
    ("case", "linking", "seed", "threads"),
    [
        *((case, "-O1", 1, 3) for case in CASES),
        *((case, "-static", 2, 1 if case in ("stripes", "hugetlb") else 2) for case in CASES),
        ("2m", "-O1", 3, 1),
    ],
)
def test_the_pools_answer_as_the_kernel_does(c_program, case, linking, seed, threads):
    options, mode = CASES[case]
    program = [c_program("differential", linking), str(seed), str(threads), "1000", mode]
    expect_kernels_answers(options, program, 1000 * threads)


@pytest.mark.parametrize(("memory", "options"), OBJECT_CASES)
def test_shared_memory_and_files_answer_as_the_kernel_does(
    c_program, memory, options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    linking = "-static" if len(options) > 2 else "-O1"
    program = [c_program("differential", linking), "2", "1", "400", "lenient", memory]
    expect_kernels_answers(options, program, 400)


def test_the_comparison_sees_the_one_deviation(c_program):
    program = [c_program("differential", "-O1"), "1", "3", "1000", "exact"]
    assert pagelab("run", "--huge=all", "--", *program).stdout.splitlines() != kernels_answers(
        *program
    )
