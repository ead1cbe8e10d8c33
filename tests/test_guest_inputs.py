"""What goes into a guest, and what `big boot` refuses before it starts one."""

import codecs
import io
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import pagelab
from pagelab import PagelabError
from pagelab.big.guest import kernel as kernels
from pagelab.big.guest.channel import Channel, Kind
from pagelab.big.guest.initramfs import build_initramfs
from pagelab.big.guest.receiver import Receiver
from pagelab.cli.big_boot import read_script
from support import MIB, WORKLOAD, output_of, python

HEADER = bytes(0x202) + b"HdrS" + bytes(0x30) + b"\1\0"
#: Just enough of Linux's boot protocol to pass for a kernel.
IMAGE = HEADER.ljust(4096, b"\0")


def packed(script=b"", programs=(), files=()):
    output = io.BytesIO()
    build_initramfs(script, programs, list(map(Path, files)), Path(WORKLOAD)).write(output)
    return output.getvalue()


def test_cpio_unpacks_the_programs_libraries_and_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/empty").mkdir(parents=True)
    sizes = {f"data/é {size}": size for size in range(5)}
    for name, size in sizes.items():
        Path(name).write_bytes(b"x" * size)
    Path("data/loop").symlink_to(".")
    archive = packed(b"#!/usr/bin/env bash\n", ["memcached"], ["data"])
    root = tmp_path / "root"
    root.mkdir()
    # Without root, it cannot make /dev/console.
    subprocess.run(["busybox", "cpio", "-i"], input=archive, cwd=root, check=os.geteuid() == 0)
    assert {name: (root / "work" / name).stat().st_size for name in sizes} == sizes
    assert (root / "work/data/empty").is_dir()
    for name in ("bash", "memcached"):
        program = (root / "usr/local/bin" / name).readlink()
        needed = [it for it in output_of(["ldd", program]).split() if it.startswith("/")]
        for path in map(Path, [program, *needed]):
            assert (root / path.relative_to("/")).read_bytes() == path.read_bytes()

    os.utime("data/é 1", (1, 1))
    assert packed(b"#!/usr/bin/env bash\n", ["memcached"], ["data"]) == archive


@pytest.mark.parametrize(
    "saved",
    [
        "echo é\r\nexit\r\n".encode(),
        "echo é\rexit\r".encode(),
        codecs.BOM_UTF8 + "echo é\nexit\n".encode(),
        "echo é\r\nexit\r\n".encode("utf-16"),
    ],
)
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "script").write_bytes(saved)
    assert read_script(tmp_path / "script") == "echo é\nexit\n".encode()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "64M"}, "from 256M to 32T"),
        ({"memory": "64T"}, "from 256M to 32T"),
        ({"memory": "32T", "cap": None}, "must fit"),
        ({"cap": "1M"}, "too small"),
        ({"cpus": 0}, "--cpus"),
        ({"paused": True}, "--gdb PORT"),
        ({"programs": ["no-such-program"]}, "no-such-program"),
        ({"programs": "memcached"}, "as lists"),
        ({"files": ["missing"]}, "cannot read missing"),
        ({"files": ["/proc/meminfo"]}, "has its own"),
        ({"files": ["large"]}, "give it more --memory"),
        ({"output": "kernel/out"}, "cannot write"),
        ({"kernel": "missing"}, "cannot read missing"),
        ({"kernel": "large"}, "not a Linux kernel"),
        ({"kernel": "short"}, "cut short"),
        ({"kernel": "narrow"}, "32-bit"),
        ({"qemu_cpu": "z80", "cap": None}, "QEMU stopped: .*z80"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    Path("kernel").write_bytes(IMAGE)
    Path("short").write_bytes(IMAGE[:0x1F1] + b"\x20" + IMAGE[0x1F2:])
    Path("narrow").write_bytes(IMAGE.replace(b"\1", b"\0"))
    with Path("large").open("wb") as file:
        file.truncate(100 * MIB)
    with pytest.raises(PagelabError, match=words):
        pagelab.big_boot("true", **{"memory": "256M", "kernel": "kernel"} | options)


def test_the_newest_installed_kernel_is_chosen(tmp_path, monkeypatch):
    for version in ("0-rescue-99999", "6.1.0-9-amd64", "6.1.0-10-amd64", "5.19.0-30-amd64"):
        (tmp_path / f"vmlinuz-{version}").write_bytes(IMAGE)
    monkeypatch.setattr(kernels, "_INSTALLED", {tmp_path: "vmlinuz-[0-9]*"})
    assert kernels.find_kernel(None).name == "vmlinuz-6.1.0-10-amd64"


def local_archive(folder):
    """A Debian archive with a kernel, and settings for an apt that knows only that, unread."""
    package = "linux-image-9.9.0-1-cloud-amd64"
    common = "Version: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    for name in ("tree/DEBIAN", "tree/boot", "archive", "nothing"):
        (folder / name).mkdir(parents=True)
    (folder / "tree/DEBIAN").chmod(0o755)
    (folder / "tree/DEBIAN/control").write_text(f"Package: {package}\n{common}")
    (folder / "tree/boot/vmlinuz-9.9.0-1-cloud-amd64").write_bytes(IMAGE)
    deb = folder / "archive/kernel.deb"
    output_of(["dpkg-deb", "--build", folder / "tree", deb])
    digest = output_of(["sha256sum", deb]).split()[0]
    place = f"Filename: ./kernel.deb\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
    (folder / "archive/Packages").write_text(
        f"Package: linux-image-cloud-amd64\nDepends: {package} (= 1)\n{common}{place}\n"
        f"Package: {package}\n{common}{place}"
    )
    (folder / "sources.list").write_text(f"deb [trusted=yes] copy:{folder}/archive ./\n")
    (folder / "status").touch()
    paths = {"Etc::SourceList": "sources.list", "State::status": "status"}
    paths |= dict.fromkeys(["Etc::SourceParts", "Etc::Parts", "State::Lists", "Cache"], "nothing")
    (folder / "apt.conf").write_text(
        "".join(f'Dir::{key} "{folder}/{name}";\n' for key, name in paths.items())
    )
    return {"APT_CONFIG": str(folder / "apt.conf")}


@pytest.mark.skipif(not shutil.which("apt-get"), reason="this distribution has no apt")
def test_a_user_without_root_or_package_lists_fetches_a_kernel_once(unprivileged):
    folder, options = unprivileged
    environment = options["env"] | local_archive(folder) | {"XDG_CACHE_HOME": str(folder / "cache")}
    finding = python("""
        from pagelab.big.guest import kernel
        kernel._INSTALLED = {}
        first = kernel.find_kernel(None)
        os.environ["PATH"] = ""
        assert kernel.find_kernel(None) == first
        print(first, end="")
    """)
    found = Path(output_of([*options.get("prefix", []), *finding], env=environment, cwd=folder))
    assert list((folder / "cache/pagelab").iterdir()) == [found]
    assert (found.name, found.read_bytes()) == ("vmlinuz-9.9.0-1-cloud-amd64", IMAGE)


def test_output_that_was_read_takes_no_space():
    payloads = [bytes([number]) * 60_001 for number in range(100)]
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        for payload in payloads:
            file.write(bytes([Kind.STDOUT]) + len(payload).to_bytes(4, "little") + payload)
        file.truncate(16 * MIB)
        file.flush()
        assert [it for _, it in Channel(file.fileno()).receive()] == payloads
        assert os.fstat(file.fileno()).st_blocks * 512 <= 2 * MIB


def test_a_guests_file_does_not_replace_one_that_was_carried(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.txt").write_text("ours")
    packed(files=["data.txt"])
    with ExitStack() as cleanup:
        receiver = Receiver(Path(), False, cleanup)
        for kind, payload in (
            (Kind.FILE, b"\0data.txt"),
            (Kind.CONTENTS, b"new"),
            (Kind.DONE, b""),
        ):
            receiver.take(kind, payload)
    assert receiver.files == ["data.txt.new"]
    assert (Path("data.txt").read_text(), Path("data.txt.new").read_text()) == ("ours", "new")
    with pytest.raises(PagelabError, match=r"would replace data\.txt"):
        pagelab.big_boot("", memory="1G", files=["data.txt"], console="data.txt")
