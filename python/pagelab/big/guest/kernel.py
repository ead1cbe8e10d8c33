"""The guest's kernel: the user's, an installed one, or the distribution's package."""

import logging
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.files import cache_directory, note_input, replacing, scratch_directory

_log = logging.getLogger("pagelab")
_INSTALLED = {Path("/boot"): "vmlinuz-[0-9]*", Path("/lib/modules"): "*/vmlinuz"}
#: Debian's and Ubuntu's names for their latest kernel for virtual machines.
_PACKAGES = ("linux-image-cloud-amd64", "linux-image-virtual")
_DEPENDENCY = re.compile(r"Depends: (linux-(?:image|binary)-\d\S*)")
_REMEDY = "name one with --kernel FILE"


def find_kernel(chosen: Path | None) -> Path:
    kernel = chosen or _installed() or _newest(cache_directory(), "vmlinuz-*") or _fetch()
    _require_bootable(kernel)
    note_input(kernel)
    return kernel


def _installed() -> Path | None:
    return next(filter(None, (_newest(*place) for place in _INSTALLED.items())), None)


def _newest(folder: Path, pattern: str) -> Path | None:
    try:
        readable = [path for path in folder.glob(pattern) if os.access(path, os.R_OK)]
    except OSError:
        return None
    return max(readable, key=lambda it: list(map(int, re.findall(r"\d+", str(it)))), default=None)


def _require_bootable(kernel: Path) -> None:
    """The offsets are those of Linux's x86 boot protocol. QEMU would hang on some of these."""
    with file_errors("read", kernel), kernel.open("rb") as file:
        header, size = file.read(0x238), os.fstat(file.fileno()).st_size
    if header.startswith(b"\x7fELF"):
        return  # QEMU says so if a vmlinux lacks its PVH entry point.
    if header[0x202:0x206] != b"HdrS":
        raise PagelabError(
            f"{kernel} is not a Linux kernel for x86; give a vmlinuz or arch/x86/boot/bzImage"
        )
    setup_sectors, paragraphs = header[0x1F1], int.from_bytes(header[0x1F4:0x1F8], "little")
    if size <= max(0x238, 512 * (setup_sectors + 1) + 16 * (paragraphs - 1)):
        raise PagelabError(f"the kernel {kernel} is cut short; copy or build it again")
    if not header[0x236] & 1:
        raise PagelabError(f"{kernel} is a 32-bit kernel; give one for x86-64")


def _fetch() -> Path:
    """Unpacks one file of the package into the cache. Nothing is installed, so it needs no root."""
    if not shutil.which("apt-get"):
        raise PagelabError(f"found no readable kernel in /boot, nor apt to fetch one; {_REMEDY}")
    cache = cache_directory()
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PagelabError(
            f"cannot keep a kernel in {cache}: {error.strerror}; set XDG_CACHE_HOME, or {_REMEDY}"
        ) from error
    _log.info("fetching the distribution's kernel with apt, once, into %s", cache)
    with scratch_directory() as scratch:
        try:
            _download(scratch, [])
        except PagelabError:
            # The system's package lists are missing or stale, and only root may renew those.
            (scratch / "lists" / "partial").mkdir(parents=True)
            private = ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
            _apt(scratch, "apt-get", *private, "update", check=False)
            _download(scratch, private)
        for package in scratch.glob("*.deb"):
            if kernel := _unpack(package, cache):
                return kernel
    raise PagelabError(f"the distribution's package holds no kernel; {_REMEDY}")


def _download(folder: Path, options: list[str]) -> None:
    dependencies = _apt(folder, "apt-cache", *options, "depends", *_PACKAGES)
    if not (packages := _DEPENDENCY.findall(dependencies)):
        raise PagelabError(f"apt offers neither {' nor '.join(_PACKAGES)}; {_REMEDY}")
    _apt(folder, "apt-get", *options, "download", *packages)


def _apt(folder: Path, *command: str, check: bool = True) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    if check and done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].removeprefix("E: ")
        raise PagelabError(f"apt could not fetch a kernel ({cause}); {_REMEDY}")
    return done.stdout


def _unpack(package: Path, cache: Path) -> Path | None:
    command = ["dpkg-deb", "--fsys-tarfile", str(package)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as unpacking,
        tarfile.open(fileobj=unpacking.stdout, mode="r|") as archive,
    ):
        for member in archive:
            found = re.search(r"/vmlinuz-([^/]+)$|/([^/]+)/vmlinuz$", member.name)
            if found and member.isfile() and (contents := archive.extractfile(member)):
                kernel = cache / f"vmlinuz-{found[1] or found[2]}"
                with replacing(kernel) as partial:
                    partial.write_bytes(contents.read())
                return kernel
    return None
