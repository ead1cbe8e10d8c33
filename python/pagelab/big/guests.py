"""`big boot`: an unmodified Linux guest far larger than memory."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from pagelab.big.guest.archive import Archive
from pagelab.big.guest.initramfs import build_initramfs
from pagelab.big.guest.kernel import find_kernel
from pagelab.big.guest.machine import DEFAULT_CPU, Machine, find_qemu
from pagelab.big.guest.results import GuestRun
from pagelab.big.guest.session import Streams, run_guest
from pagelab.big.guest.terminal import shell_script
from pagelab.big.settings import PagerSettings
from pagelab.big.watching import OnProgress
from pagelab.errors import PagelabError, file_errors
from pagelab.files import StrPath
from pagelab.outputs import require_outputs
from pagelab.run.workloads import workload_command
from pagelab.units import as_size

_log = logging.getLogger("pagelab")


def big_boot(
    script: str | bytes | None,
    *,
    memory: int | str,
    cap: int | str | None = "128M",
    kernel: StrPath | None = None,
    programs: Sequence[StrPath] = (),
    files: Sequence[StrPath] = (),
    output: StrPath | None = None,
    cpus: int = 1,
    timed: bool = True,
    append: str = "",
    qemu_cpu: str = DEFAULT_CPU,
    console: StrPath | None = None,
    gdb: int | None = None,
    paused: bool = False,
    store_limit: int | str | None = None,
    spill_dir: StrPath | None = None,
    spill_limit: int | str | None = None,
    move: bool = True,
    capture: bool = False,
    on_progress: OnProgress | None = None,
) -> GuestRun:
    """Boots a guest and runs the text of `script` there; None gives a shell on our terminal.

    With `cap=None` there is no pager, and the guest must fit in memory. The script prints to our
    streams unless `capture` is set, and what it leaves in /out is copied to `output`. A script
    that fails raises nothing: see `exit_status`.
    """
    if isinstance(programs, str) or isinstance(files, str):
        raise PagelabError("give programs and files as lists, such as ['memcached']")
    if script is None and not os.isatty(0):
        raise PagelabError("a shell in the guest needs a terminal; give a script")
    machine = Machine(as_size(memory), cpus, timed, append, qemu_cpu, gdb, paused)
    pager = pager_settings(cap, store_limit, spill_dir, spill_limit, move)
    require_outputs({"the console": console}, inputs=[kernel, *programs, *files])
    find_qemu()
    initramfs = guest_files(
        shell_script() if script is None else os.fsencode(script), programs, files
    )
    image = find_kernel(_as_path(kernel))
    if output is not None:
        prepare_directory(Path(output))
    streams = Streams(_as_path(output), _as_path(console), capture, script is None, on_progress)
    run = run_guest(machine, image, initramfs, pager, streams)
    if run.files and output is None:
        _log.warning("the files in the guest's /out were dropped; keep them with -o DIR")
    return run


def guest_files(
    script: bytes, programs: Sequence[StrPath], files: Sequence[StrPath] = ()
) -> Archive:
    carried = [os.fspath(it) for it in programs], [Path(it) for it in files]
    return build_initramfs(script, *carried, supervisor=Path(workload_command()[0]))


def pager_settings(
    cap: int | str | None,
    store_limit: int | str | None = None,
    spill_dir: StrPath | None = None,
    spill_limit: int | str | None = None,
    move: bool = True,
) -> PagerSettings | None:
    limits = store_limit, spill_dir, spill_limit
    return None if cap is None else PagerSettings.of(cap, *limits, move)


def prepare_directory(directory: Path) -> None:
    """Fails before the boot, where it would otherwise fail after."""
    with file_errors("write", directory):
        directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        raise PagelabError(f"cannot write {directory}: permission denied")


def _as_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
