"""Takes back the huge pages that a run leaves in files and in lasting shared memory."""

import os
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from pagelab.run.plan import Plan, native_program
from pagelab.text import as_text

#: The bytes that stayed on huge pages, by the name of their file.
Leftovers = dict[str, int]


@contextmanager
def restoring(plan: Plan) -> Iterator[Callable[[], Leftovers]]:
    """Yields what to call once the program has ended. The restorer starts before the program and
    is no child of ours, so that it also does its work if pagelab is killed."""
    if not any(window.pool in ("shared", "file") for window in plan.layout.windows):
        yield dict
        return
    with subprocess.Popen(
        [native_program("_restorer"), plan.changes],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        bufsize=0,
        cwd="/",
    ) as restorer:
        restorer.wait()

        @cache
        def restore() -> Leftovers:
            assert restorer.stdin
            assert restorer.stdout
            with suppress(BrokenPipeError):
                restorer.stdin.write(b".")
            left = Counter[str]()
            for record in restorer.stdout.read().split(b"\0")[:-1]:
                size, _, path = record.partition(b" ")
                left[as_text(os.fsdecode(path)) or "a System V segment"] += int(size)
            return left

        try:
            yield restore
        finally:
            restore()
