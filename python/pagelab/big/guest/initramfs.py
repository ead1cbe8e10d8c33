"""What the guest holds: busybox, the script, and the user's programs and files."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from pagelab.big.guest.archive import Archive
from pagelab.errors import PagelabError, file_errors
from pagelab.run.program import find_program, front_end

_log = logging.getLogger("pagelab")
_WORK, _PROGRAMS = PurePosixPath("/work"), PurePosixPath("/usr/local/bin")
#: The guest mounts its own file systems over these.
_HIDDEN = ("/proc", "/sys", "/dev")
_STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
_ACCOUNTS = {
    "/etc/passwd": b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": b"root:x:0:\nnogroup:x:65534:\n",
    "/etc/hosts": b"127.0.0.1 localhost\n",
}
_LDD_LINE = re.compile(r"^\t(?:(.+) => )?(not found|.*/.*?)(?: \(0x\w+\))?$", re.MULTILINE)


def build_initramfs(
    script: bytes, programs: Sequence[str], files: Sequence[Path], supervisor: Path
) -> Archive:
    root = _Root(supervisor)
    script = script if script.startswith(b"#!") else b"#!/bin/sh\n" + script
    root.archive.add_file("/.pagelab/script", script, executable=True)
    root.carry_interpreter(script)
    for program in programs:
        root.carry_program(program)
    for file in files:
        root.carry_files(file)
    # Last, so that an archive which the kernel could not unpack in full does not start.
    if "/init" in root.archive:
        raise PagelabError("/init is the guest's own; carry that file from another path")
    root.archive.add_file("/init", Path(__file__).with_name("init.sh"), executable=True)
    return root.archive


class _Root:
    def __init__(self, supervisor: Path) -> None:
        self.archive = Archive()
        self._programs: dict[str, Path] = {}
        for folder in ("/proc", "/sys", "/root", "/run", _WORK):
            self.archive.add_directory(folder)
        for folder in ("/tmp", "/var/tmp", "/out"):
            self.archive.add_directory(folder, 0o1777)
        for path, contents in _ACCOUNTS.items():
            self.archive.add_file(path, contents, executable=False)
        for name, number in _STREAMS.items():
            self.archive.add_link(f"/.pagelab/dev/{name}", f"/proc/self/fd{number}")
        self._carry_busybox()
        # Not busybox's shell, which in some builds prefers its own commands to those in PATH.
        self._carry_executable(Path("/bin/sh"), PurePosixPath("/bin/sh"))
        self._carry_executable(supervisor, PurePosixPath("/.pagelab/supervisor"))
        self.archive.add_link(_PROGRAMS / supervisor.name, "/.pagelab/supervisor")

    def _carry_busybox(self) -> None:
        if not (busybox := shutil.which("busybox")):
            raise PagelabError("a guest needs busybox; install it, as with `apt install busybox`")
        listing = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=False)
        for command in listing.stdout.split():
            self.archive.add_link(f"/bin/{command}", "/bin/busybox")
        self.archive.add_link("/usr/bin/env", "/bin/busybox")
        self._carry_executable(Path(busybox), PurePosixPath("/bin/busybox"))

    def carry_program(self, name: str) -> None:
        """It keeps its real path, where `$ORIGIN` finds its libraries, and goes into PATH."""
        found = find_program(name)
        real = found.resolve()
        if (other := self._programs.get(found.name)) == real:
            return
        if other:
            raise PagelabError(f"two programs are named {found.name}: {other} and {real}")
        self._programs[found.name] = real
        front_end(real)
        place = _PROGRAMS / found.name if _is_hidden(real) else PurePosixPath(real)
        self._carry_executable(real, place)
        for alias in (_PROGRAMS / found.name, _in_guest(found)):
            if not _is_hidden(alias):
                self.archive.add_link(alias, place)

    def carry_interpreter(self, script: bytes) -> None:
        if not script.startswith(b"#!"):
            return
        words = os.fsdecode(script[2:].partition(b"\n")[0]).split() or ["/bin/sh"]
        if words[0] == "/usr/bin/env":
            words = [word for word in words[1:] if not re.match(r"-|\w+=", word)] or words
        if words[0] not in ("/bin/sh", "sh"):
            self.carry_program(words[0])

    def _carry_executable(self, path: Path, place: PurePosixPath) -> None:
        self.archive.add_file(place, path, executable=True)
        if missing := self._carry_libraries(path):
            raise PagelabError(
                f"{path} needs {', '.join(missing)}, which this machine lacks; "
                "install it, or set LD_LIBRARY_PATH"
            )
        self.carry_interpreter(_head(path))

    def carry_files(self, given: Path) -> None:
        """Links are followed, since their targets may stay behind."""
        top = _in_guest(given)
        if _is_hidden(top) or not top.name:
            raise PagelabError(f"the guest has its own {top}; carry a copy from another path")
        with file_errors("read", given):
            given.stat()
        for path in _walk(given, frozenset()):
            place = top / path.relative_to(given)
            if path.is_dir():
                self.archive.add_directory(place)
            elif path.is_file():
                self.archive.add_file(place, path, os.access(path, os.X_OK))
                self._carry_libraries(path)
            else:
                _log.warning("%s is no regular file, and stays out of the guest", path)

    def _carry_libraries(self, path: Path) -> list[str]:
        """Returns the names of those that are missing."""
        if not _head(path).startswith(b"\x7fELF"):
            return []
        environment = {"PATH": os.defpath, "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")}
        listing = subprocess.run(
            ["ldd", path.resolve()], env=environment, capture_output=True, check=False
        )
        lines = _LDD_LINE.findall(os.fsdecode(listing.stdout))
        found = [(name, Path(place)) for name, place in lines if place != "not found"]
        # The guest has no ld.so.cache, but its loader always searches where libc is.
        home = next((it.parent for name, it in found if name.startswith("libc.so")), None)
        for name, library in found:
            place = _in_guest(library)
            self.archive.add_file(place, library, executable=True)
            if home and name and (fallback := _in_guest(home / name)) not in self.archive:
                self.archive.add_link(fallback, place)
        return [name for name, place in lines if place == "not found"]


def _head(path: Path) -> bytes:
    with file_errors("read", path), path.open("rb") as file:
        return file.read(256)


def _in_guest(path: Path) -> PurePosixPath:
    """The guest's working directory stands for ours, so the same relative path leads there."""
    return PurePosixPath("/", os.path.normpath(_WORK / path).lstrip("/"))


def _is_hidden(path: PurePosixPath | Path) -> bool:
    return any(map(path.is_relative_to, _HIDDEN))


def _walk(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := Path(os.path.realpath(path))) in ancestors:
        return
    yield path
    if path.is_dir():
        with file_errors("read", path):
            children = sorted(path.iterdir())
        for child in children:
            yield from _walk(child, ancestors | {real})
