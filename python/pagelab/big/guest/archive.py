"""A file tree as the cpio archive that Linux unpacks at boot."""

import stat
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from pagelab.errors import PagelabError, file_errors
from pagelab.files import note_input

#: Without a console node, the kernel gives its first process no streams.
_CONSOLE = (5, 1)


@dataclass(frozen=True)
class _Entry:
    mode: int
    contents: Path | bytes = b""
    device: tuple[int, int] = (0, 0)

    @property
    def size(self) -> int:
        contents = self.contents
        return contents.stat().st_size if isinstance(contents, Path) else len(contents)


class Archive:
    """The same entries give the same bytes: it holds no time, owner or inode of the host."""

    def __init__(self) -> None:
        self._entries: dict[PurePosixPath, _Entry] = {}
        self._add("/dev/console", _Entry(stat.S_IFCHR | 0o600, device=_CONSOLE))

    def __contains__(self, path: str | PurePosixPath) -> bool:
        return PurePosixPath(path) in self._entries

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self._entries.values())

    def add_directory(self, path: str | PurePosixPath, mode: int = 0o755) -> None:
        if path not in self or not stat.S_ISDIR(self._entries[PurePosixPath(path)].mode):
            self._add(path, _Entry(stat.S_IFDIR | mode))

    def add_file(self, path: str | PurePosixPath, contents: Path | bytes, executable: bool) -> None:
        if isinstance(contents, Path):
            note_input(contents)
        self._add(path, _Entry(stat.S_IFREG | (0o755 if executable else 0o644), contents))

    def add_link(self, path: str | PurePosixPath, target: str | PurePosixPath) -> None:
        if str(path) != str(target):
            self._add(path, _Entry(stat.S_IFLNK | 0o777, bytes(PurePosixPath(target))))

    def _add(self, name: str | PurePosixPath, entry: _Entry) -> None:
        path = PurePosixPath(name)
        if (old := self._entries.get(path)) and stat.S_ISDIR(old.mode) != stat.S_ISDIR(entry.mode):
            raise PagelabError(f"{path} would be both a file and a directory in the guest")
        if path.parent.name:
            self.add_directory(path.parent)
        self._entries[path] = entry

    def write(self, output: IO[bytes]) -> None:
        """In the order of adding, which puts each directory before what it holds."""
        entries = [(bytes(path.relative_to("/")), entry) for path, entry in self._entries.items()]
        for inode, (name, entry) in enumerate([*entries, (b"TRAILER!!!", _Entry(0))], start=1):
            contents = entry.contents
            if isinstance(contents, Path):
                with file_errors("read", contents):
                    contents = contents.read_bytes()
            # "newc": inode, mode, owner, group, links, time, size, two devices, name size, checksum
            fields = [inode, entry.mode, 0, 0, 1, 0, len(contents), 0, 0, *entry.device]
            header = b"070701" + b"".join(b"%08x" % it for it in [*fields, len(name) + 1, 0])
            for part in (header + name + b"\0", contents):
                output.write(part)
                output.write(bytes(-len(part) % 4))
        output.flush()
