import codecs
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import pagelab
from pagelab.big.guest.machine import DEFAULT_CPU
from pagelab.cli import big_options, options
from pagelab.cli.big_progress import progress_lines, say_summary
from pagelab.cli.output import emit, exit_like, say, stdout_kept_for
from pagelab.errors import PagelabError
from pagelab.files import note_input, read_text_bytes, read_to_end
from pagelab.units import MIB, describe_size

if TYPE_CHECKING:
    from pagelab import GuestRun

_MOST_SCRIPT_BYTES = 16 * MIB

Kernel = Annotated[
    Path | None,
    Option(metavar="FILE", help="A bzImage. [default: the distribution's, fetched if need be]"),
]
GuestCap = Annotated[
    str, Option(metavar="SIZE", help="The most of it to keep resident; none for no pager.")
]
Append = Annotated[str, Option(metavar="WORDS", help="More of the kernel's command line.")]


def big_boot(
    memory: Annotated[str, Option(metavar="SIZE", help="The guest's memory.")],
    cap: GuestCap = "128M",
    kernel: Kernel = None,
    script: Annotated[
        Path | None,
        Option(metavar="FILE", help="What to run. [default: standard input, or a shell]"),
    ] = None,
    program: Annotated[
        list[str] | None, Option(metavar="NAME", help="Carry a program, with its libraries.")
    ] = None,
    file: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Carry a file or a directory.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Copy the guest's /out here.")
    ] = None,
    cpus: Annotated[int, Option(metavar="N", help="Virtual CPUs.")] = 1,
    untimed: Annotated[
        bool, Option("--untimed", help="Run faster, on the host's clock, with no guest cycles.")
    ] = False,
    append: Append = "",
    qemu_cpu: Annotated[
        str, Option(metavar="MODEL", show_default=False, help="QEMU's -cpu; max has AVX2.")
    ] = DEFAULT_CPU,
    console: Annotated[
        Path | None, Option(metavar="FILE", help="Keep what the kernel prints.")
    ] = None,
    gdb: Annotated[
        int | None, Option(metavar="PORT", help="Listen for gdb on this port of 127.0.0.1.")
    ] = None,
    paused: Annotated[bool, Option("--paused", help="Start only when gdb continues.")] = False,
    store_limit: big_options.StoreLimit = None,
    spill_dir: big_options.SpillDirectory = None,
    spill_limit: big_options.SpillLimit = None,
    no_move: big_options.NoMove = False,
    json: options.Json = None,
) -> None:
    """Boot a Linux guest far larger than memory, and run a script or a shell in it."""
    text = None if script is None and sys.stdin.isatty() else read_script(script)
    with stdout_kept_for(json):
        run = pagelab.big_boot(
            text,
            memory=memory,
            cap=cap_or_none(cap),
            kernel=kernel,
            programs=program or [],
            files=file or [],
            output=output,
            cpus=cpus,
            timed=not untimed,
            append=append,
            qemu_cpu=qemu_cpu,
            console=console,
            gdb=gdb,
            paused=paused,
            **big_options.keywords(store_limit, spill_dir, spill_limit, no_move),
            on_progress=progress_lines(),
        )
    _summarise(run)
    emit(run.to_dict(), json)
    exit_like(run.exit_status)


def cap_or_none(cap: str) -> str | None:
    return None if cap.strip().lower() == "none" else cap


def read_script(path: Path | None) -> bytes:
    """Undoes what a Windows editor adds, and keeps every other byte."""
    if path is None or str(path) == "-":
        data = read_to_end(sys.stdin.buffer, "standard input", _MOST_SCRIPT_BYTES)
    else:
        note_input(path)
        data = read_text_bytes(path, _MOST_SCRIPT_BYTES)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        raise PagelabError(
            f"{path or 'standard input'} is not a script; carry a program with --program, and "
            "name it in a script"
        )
    return data.replace(b"\r\n", b"\n") if b"\n" in data else data.replace(b"\r", b"\n")


def _summarise(run: "GuestRun") -> None:
    say(
        f"Linux {run.kernel} booted with {describe_size(run.memory)} in {run.boot_seconds:.1f} s, "
        f"and ran for {run.seconds - run.boot_seconds:.1f} s more (measured on the host)"
    )
    if run.script_cycles is not None:
        say(
            f"guest cycles: {run.boot_cycles:,} to boot, {run.script_cycles:,} in the script "
            "(simulated; an instruction each)"
        )
    if run.pager:
        say_summary(run.pager)
