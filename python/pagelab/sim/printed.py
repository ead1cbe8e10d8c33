"""Holds what a traced run printed against what native runs did."""

import os
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from pagelab.errors import file_errors
from pagelab.files import file_digest
from pagelab.run.launch import Unattended
from pagelab.run.output import Output
from pagelab.secret_values import may_be_same
from pagelab.sim.times import without_times
from pagelab.sim.tool import Untraceable
from pagelab.units import MIB


def require_native_output(
    traced: Unattended, native: Unattended, digests: Sequence[str], caveats: Sequence[str]
) -> None:
    """`native` holds one native run's output, and `digests` are those of each one's standard
    output. `caveats` are the traced run's, which tell of failed children and refused calls."""
    is_steady = len(digests) > 1 and len(set(digests)) == 1
    if is_steady and file_digest(traced.stdout) != digests[0]:
        pairs = zip_longest(_untimed_lines(traced.stdout), _untimed_lines(native.stdout))
        if line := next((at for at, pair in enumerate(pairs, 1) if not _agree(*pair)), None):
            raise Untraceable(
                f"under the tracer the program printed something else, from line {line}, than in "
                f"all {len(digests)} other runs, so it did other work; if its output need not be "
                "the same, send that to /dev/null"
            )
    if caveats and _has_text(traced.stderr) and not _has_text(native.stderr):
        doubt = caveats[0].partition(". ")[0]
        failure = f"the program complained under the tracer, and not natively. {doubt}"
        raise Untraceable(Output(traced.stderr.parent).explain(failure, traced))


def _agree(one: str | None, other: str | None) -> bool:
    """A study that has ended has masked the secrets in its files."""
    return one is not None and other is not None and may_be_same(one, other)


def _untimed_lines(path: Path) -> Iterator[str]:
    with file_errors("read", path), path.open("rb") as file:
        written = path.stat().st_mtime
        while line := file.readline(MIB):
            yield without_times(os.fsdecode(line), written)


def _has_text(path: Path) -> bool:
    with file_errors("read", path):
        return path.stat().st_size > 0
