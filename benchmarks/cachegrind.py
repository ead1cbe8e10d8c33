"""Cachegrind as a TLB simulator: the independent oracle of the tests and benchmarks."""

import re
import subprocess
from collections.abc import Mapping

from pagelab.sim.valgrind import find_valgrind

# Skylake's two TLBs, as caches with 4K lines, and the Valgrind settings that the tracer uses.
_FLAGS = (
    "--tool=cachegrind --cache-sim=yes --I1=32768,8,64 --D1=262144,4,4096 --LL=6291456,12,4096 "
    "--px-default=allregs-at-each-insn --px-file-backed=allregs-at-each-insn "
    "--run-libc-freeres=no --run-cxx-freeres=no --cachegrind-out-file=/dev/null"
)
_LABELS = {
    "instructions": "I +refs",
    "accesses": "D +refs",
    "l1_misses": "D1 +misses",
    "walks": "LLd misses",
}
#: What makes `pagelab sim` simulate the same machine at the same addresses.
MATCHING_SIM_FLAGS = ["--no-pools", "--cpu", "skylake", "--design", "4k"]


def cachegrind_counts(command: list[str], environment: Mapping[str, str]) -> dict[str, int]:
    valgrind = [str(find_valgrind().launcher), *_FLAGS.split()]
    done = subprocess.run([*valgrind, *command], env=environment, capture_output=True, check=True)
    return {
        name: int(re.findall(rf"{label}: +([\d,]+)", done.stderr.decode())[0].replace(",", ""))
        for name, label in _LABELS.items()
    }
