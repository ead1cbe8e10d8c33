"""One guest, from power-on to the end of its script."""

import logging
import os
import signal
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pagelab.big.guest.archive import Archive
from pagelab.big.guest.channel import Channel, Kind
from pagelab.big.guest.console import Console
from pagelab.big.guest.emulator import Emulator, emulating
from pagelab.big.guest.machine import CHANNEL_SIZE, Machine
from pagelab.big.guest.receiver import Receiver
from pagelab.big.guest.results import GuestRun
from pagelab.big.guest.terminal import Terminal
from pagelab.big.paging import PagerSettings
from pagelab.big.watching import OnProgress
from pagelab.errors import PagelabError, file_errors
from pagelab.files import descriptor_named_by, replacing, require_space
from pagelab.host.limits import available_memory
from pagelab.units import GIB, MIB, describe_size

_log = logging.getLogger("pagelab")
_SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_BETWEEN_REPORTS = 0.5
#: The archive and its unpacked files must both fit in the memory below 2 GiB, beside the kernel.
_LOW_MEMORY, _KERNEL_MEMORY = 2 * GIB, 160 * MIB


@dataclass(frozen=True)
class Streams:
    """Where the guest's results go."""

    #: For the files in /out.
    directory: Path | None = None
    console: Path | None = None
    capture: bool = False
    interactive: bool = False
    on_progress: OnProgress | None = None


def run_guest(
    machine: Machine,
    kernel: Path,
    initramfs: Archive,
    pager: PagerSettings | None,
    streams: Streams,
) -> GuestRun:
    _require_room(machine, initramfs, pager)
    with ExitStack() as cleanup:
        return _Session(machine, streams, cleanup).run(kernel, initramfs, pager)


def _require_room(machine: Machine, initramfs: Archive, pager: PagerSettings | None) -> None:
    room = (min(machine.memory, _LOW_MEMORY) - _KERNEL_MEMORY) // 2
    if initramfs.size > room:
        raise PagelabError(
            f"the programs and files take {describe_size(initramfs.size)}, and this guest can "
            f"start with {describe_size(room)}; carry less"
            + (", or give it more --memory" if machine.memory < _LOW_MEMORY else "")
        )
    if pager is None:
        require_host_memory(machine.memory)


def require_host_memory(memory: int) -> None:
    if memory > (available := available_memory()):
        raise PagelabError(
            f"without the pager, the guest must fit in the {describe_size(available)} that is "
            "available here; give it less --memory"
        )


class _Session:
    def __init__(self, machine: Machine, streams: Streams, cleanup: ExitStack) -> None:
        self._machine, self._streams, self._cleanup = machine, streams, cleanup
        self._receiver = Receiver(streams.directory, streams.capture, cleanup)
        self._terminal = Terminal(cleanup) if streams.interactive else None
        self._messages = self._nameless_file()

    def _nameless_file(self) -> IO[bytes]:
        """However the run ends, it leaves nothing behind."""
        with file_errors("write", "a temporary file"):
            return self._cleanup.enter_context(tempfile.TemporaryFile())

    def _open_console(self, path: Path) -> IO[bytes]:
        """A file of this guest's own, which has its name at once so that it can be followed."""
        with file_errors("write", path):
            if descriptor_named_by(path) is not None:
                return self._cleanup.enter_context(path.open("ab", buffering=0))
            with replacing(path) as partial:
                return self._cleanup.enter_context(partial.open("wb", buffering=0))

    def run(self, kernel: Path, initramfs: Archive, pager: PagerSettings | None) -> GuestRun:
        archive, channel, console = (self._nameless_file() for _ in range(3))
        with file_errors("write", tempfile.gettempdir()):
            initramfs.write(archive)
            channel.truncate(CHANNEL_SIZE)
        copy = self._open_console(self._streams.console) if self._streams.console else None
        files = archive.fileno(), channel.fileno(), console.fileno()
        port = self._terminal.guest_end.fileno() if self._terminal else None
        command = self._machine.command(kernel, *files, port)
        inherited = [*files, *filter(None, [port])]
        start = time.monotonic()
        with emulating(command, self._machine.memory, pager, inherited, self._messages) as qemu:
            self._follow(qemu, Channel(channel.fileno()), Console(console.fileno(), copy))
            return self._result(qemu, start)

    def _follow(self, qemu: Emulator, channel: Channel, console: Console) -> None:
        receiver, terminal, on_progress = self._receiver, self._terminal, self._streams.on_progress
        next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        while True:
            # Looked at first, so that all it wrote before its end is read.
            has_stopped = qemu.process.poll() is not None or console.is_halted
            for kind, payload in channel.receive():
                receiver.take(kind, payload)
                if terminal and kind == Kind.STARTED:
                    _log.info("the guest is up; `exit` ends it, and Ctrl-] pulls the plug")
                    terminal.attach()
                    on_progress = None
            console.follow()
            if receiver.is_done:
                while terminal and terminal.relay(0):
                    pass
                return
            if has_stopped:
                raise PagelabError(self._explain_stop(qemu, console))
            if on_progress and qemu.statistics and time.monotonic() >= next_report:
                on_progress(qemu.statistics())
                next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            (terminal.relay if terminal else time.sleep)(_SECONDS_BETWEEN_LOOKS)

    def _explain_stop(self, qemu: Emulator, console: Console) -> str:
        require_space(Path(tempfile.gettempdir()))
        status = qemu.process.returncode or 0
        said = os.pread(self._messages.fileno(), 4096, 0).decode(errors="replace").splitlines()
        said = [line.partition(": ")[2] or line for line in said if "warning:" not in line]
        if status < 0:
            said.insert(0, signal.strsignal(-status) or f"signal {-status}")
        return f"QEMU stopped: {'; '.join(said)}" if status or said else console.explain_stop()

    def _result(self, qemu: Emulator, start: float) -> GuestRun:
        machine, receiver = self._machine, self._receiver
        captured = {kind: stream.getvalue() for kind, stream in receiver.captured.items()}
        return GuestRun(
            exit_status=receiver.ended["status"],
            stdout=captured.get(Kind.STDOUT),
            stderr=captured.get(Kind.STDERR),
            files=receiver.files,
            kernel=receiver.started["release"],
            memory=machine.memory,
            usable_memory=receiver.started["memory"],
            cpus=machine.cpus,
            boot_cycles=receiver.started["cycles"] if machine.timed else None,
            script_cycles=receiver.ended["cycles"] if machine.timed else None,
            boot_seconds=receiver.started_at - start,
            seconds=time.monotonic() - start,
            pager=qemu.statistics() if qemu.statistics else None,
        )
