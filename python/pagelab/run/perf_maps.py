"""Lets a profiler that attaches later name the functions in huge copies of code.

Such a profiler sees anonymous memory, and looks for its functions in `/tmp/perf-PID.map`, which it
may read after the process has ended.
"""

import os
import signal
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pagelab import _native
from pagelab.layouts.layout import PAGE_2M, Layout
from pagelab.run.processes import glance_under

_FOLDER = Path("/tmp")
#: A process gets a map once it is found unchanged after this long, so brief ones cost nothing.
_PERIOD_SECONDS = 1.5
#: Of the maps of processes that have ended, the newest are kept for a while.
_MOST_KEPT, _KEPT_SECONDS = 8, 24 * 3600
#: It tells our maps from a JIT compiler's, also from one that has added to ours.
_LAST_LINE = b"0 0 code on huge pages by pagelab\n"


class _Copy(NamedTuple):
    path: Path
    offset: int
    start: int
    end: int


@contextmanager
def naming_copied_code(layout: Layout) -> Iterator[None]:
    """Writes maps for this process's descendants while the block runs."""
    if not any(window.pool == "code" for window in layout.windows):
        yield
        return
    has_ended = threading.Event()
    writer = threading.Thread(target=_watch, args=[has_ended])
    # The thread must not take the signals that `launch` waits for.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        writer.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        has_ended.set()
        writer.join()
        _prune()


def _watch(has_ended: threading.Event) -> None:
    seen: dict[int, tuple[_Copy, ...]] = {}
    written: dict[int, tuple[_Copy, ...]] = {}
    pause = _PERIOD_SECONDS / 8
    while not has_ended.wait(pause):
        before = time.thread_time()
        earlier, seen = seen, {pid: _copies_in(pid) for pid in glance_under(os.getpid())[1:]}
        # Looking takes at most a hundredth of a core, however many mappings there are.
        pause = max(_PERIOD_SECONDS, 100 * (time.thread_time() - before))
        if not written.keys() <= seen.keys():
            _prune()
        written = {pid: copies for pid, copies in written.items() if pid in seen}
        for pid, copies in seen.items():
            is_due = copies and copies == earlier.get(pid) and copies != written.get(pid)
            if is_due and not has_ended.is_set():
                twin = next((other for other in written if written[other] == copies), None)
                with suppress(OSError):
                    _write(pid, copies, twin)
                written[pid] = copies


def _copies_in(pid: int) -> tuple[_Copy, ...]:
    """A copy lies next to what is left of its segment, which gives its file and its offset."""
    try:
        mappings = _native.parse_mappings(Path(f"/proc/{pid}/maps").read_bytes(), 0)
    except OSError:
        return ()
    code = [it for it in mappings if it.permissions == "r-xp"]
    # Each frame of a copy is a mapping of its own.
    spans: list[list[int]] = []
    for it in code:
        if not (it.name or it.start % PAGE_2M or it.end % PAGE_2M):
            if spans and spans[-1][1] == it.start:
                spans[-1][1] = it.end
            else:
                spans.append([it.start, it.end])
    before = {it.end: it for it in code if it.object}
    after = {it.start: it for it in code if it.object}
    copies = [
        _Copy(Path(rest.name), rest.offset + start - rest.start, start, end)
        for start, end in spans
        if (rest := before.get(start) or after.get(end))
    ]
    return tuple(copy for copy in copies if copy.offset >= 0)


def _write(pid: int, copies: tuple[_Copy, ...], twin: int | None) -> None:
    """Never over another's file. A forked child shares the file of its `twin`."""
    path = _FOLDER / f"perf-{pid}.map"
    if _is_ours(path):
        path.unlink()
    if twin and _is_ours(shared := path.with_name(f"perf-{twin}.map")):
        os.link(shared, path)
        return
    functions = (function for copy in copies for function in _native.mapped_functions(*copy))
    lines = "".join(f"{start:x} {size:x} {name}\n" for start, size, name in functions)
    # It gives away addresses that were randomised.
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            file.write(lines.encode() + _LAST_LINE)
            file.flush()
        except OSError:
            path.unlink()
            raise


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
            with path.open("rb") as file:
                file.seek(-len(_LAST_LINE), os.SEEK_END)
                return file.read() == _LAST_LINE
    return False


def _prune() -> None:
    with suppress(OSError):
        maps = {it.stem.removeprefix("perf-"): it for it in _FOLDER.glob("perf-*.map")}
        ours = {int(pid): it for pid, it in maps.items() if pid.isdecimal() and _is_ours(it)}
        ended = [(it.stat().st_mtime, it) for pid, it in ours.items() if not _copies_in(pid)]
        for rank, (written, path) in enumerate(sorted(ended, reverse=True)):
            if rank >= _MOST_KEPT or written < time.time() - _KEPT_SECONDS:
                path.unlink()
