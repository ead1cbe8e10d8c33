"""The virtual machine, as QEMU's arguments."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.units import GIB, MIB, TIB, format_size

SMALLEST_MEMORY = 256 * MIB
#: Four-level paging reaches 64 TiB, and devices lie above the memory.
LARGEST_MEMORY = 32 * TIB
#: The most that a script's output and files may take together.
CHANNEL_SIZE = 16 * GIB
#: x86-64-v2. With `max`, the kernel clears pages a byte at a time, which emulates 7× slower.
#: Without RDRAND, the first program that wants random bytes spins for a guest second.
DEFAULT_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+pdpe1gb,+rdrand"
#: With their spares, they need all 255 APIC IDs.
_MOST_CPUS = 128
_QEMU = "qemu-system-x86_64"
_KERNEL_ARGUMENTS = [
    "console=ttyS0",
    "earlyprintk=ttyS0",
    "quiet",
    "panic=-1",  # With -no-reboot, a panic ends QEMU.
    "nokaslr",  # So that gdb's symbols fit.
    "cryptomgr.notests",  # They would be half of a small guest's boot.
    "random.trust_cpu=on",
    # QEMU can leave out the keyboard's controller only from 7.0 on.
    "i8042.nokbd",
    "i8042.noaux",
    # These checks take a stall in the pager, or another vCPU's turn, for broken hardware.
    "tsc=reliable",
    "no_timer_check",
]


@dataclass(frozen=True)
class Machine:
    memory: int
    cpus: int = 1
    #: Whether the clock counts instructions, rather than follow the host's.
    timed: bool = True
    append: str = ""
    qemu_cpu: str = DEFAULT_CPU
    gdb: int | None = None
    paused: bool = False

    def __post_init__(self) -> None:
        if not SMALLEST_MEMORY <= self.memory <= LARGEST_MEMORY or self.memory % MIB:
            raise PagelabError(
                f"a guest cannot have {format_size(self.memory)} of memory; give whole MiB from "
                f"{format_size(SMALLEST_MEMORY)} to {format_size(LARGEST_MEMORY)}"
            )
        if not 1 <= self.cpus <= _MOST_CPUS:
            raise PagelabError(f"--cpus must be between 1 and {_MOST_CPUS}")
        if self.gdb is not None and not 1 <= self.gdb <= 65535:
            raise PagelabError("--gdb needs a port between 1 and 65535")
        if self.paused and self.gdb is None:
            raise PagelabError("--paused waits for gdb; give --gdb PORT too")

    def command(
        self, kernel: Path, initramfs: int, channel: int, console: int, terminal: int | None
    ) -> list[str]:
        """The numbers are descriptors that QEMU inherits, so that no file needs a name."""
        memory = f"{self.memory // MIB}M"
        kernel_arguments = [
            *_KERNEL_ARGUMENTS,
            *["tsc_early_khz=1000000"] * self.timed,
            f"nr_cpus={self.cpus}",
            self.append,
        ]
        options = [
            ("-machine", "q35,memory-backend=ram,sata=off,smbus=off"),
            ("-accel", "tcg,tb-size=64"),
            ("-cpu", f"{self.qemu_cpu},phys-bits=46"),
            *self._processors(),
            ("-m", memory),
            ("-object", f"memory-backend-ram,id=ram,size={memory},reserve=off,merge=off,dump=off"),
            ("-display", "none"),
            ("-nic", "none"),
            ("-kernel", str(kernel.absolute())),
            ("-initrd", f"/proc/self/fd/{initramfs}"),
            ("-append", " ".join(kernel_arguments).strip()),
            # A file always takes the next byte; a full pipe would show in the guest's time.
            ("-serial", f"file:/proc/self/fd/{console}"),
            (
                "-object",
                f"memory-backend-file,id=channel,size={CHANNEL_SIZE},share=on,dump=off,"
                f"mem-path=/proc/self/fd/{channel}",
            ),
            ("-device", "ivshmem-plain,memdev=channel"),
        ]
        if terminal is not None:
            options += [("-chardev", f"socket,id=tty,fd={terminal}"), ("-serial", "chardev:tty")]
        if self.timed:
            # Idle time is skipped, except under a shell, which would spin while the user thinks.
            options += [
                ("-icount", f"shift=0,sleep={'off' if terminal is None else 'on'}"),
                ("-rtc", "base=2020-01-01,clock=vm"),
                ("-seed", "1"),
            ]
        if self.gdb is not None:
            options.append(("-gdb", f"tcp:127.0.0.1:{self.gdb}"))
        flags = ["-nodefaults", "-no-user-config", "-no-reboot", *["-S"] * self.paused]
        return [find_qemu(), *flags, *(word for option in options for word in option)]

    def _processors(self) -> list[tuple[str, str]]:
        """Counting instructions, QEMU before 8.1 runs one vCPU up to the next timer, and spends the
        next one's turn on serving that timer. That vCPU would starve, and Linux hang as it starts
        it. So a spare, which `nr_cpus` hides from Linux, takes each of those turns.
        """
        if not self.timed or self.cpus == 1:
            return [("-smp", str(self.cpus))]
        cores = 2 * self.cpus - 1
        turns = [core for real in range(1, self.cpus) for core in (self.cpus + real - 1, real)]
        device = f"{self.qemu_cpu.partition(',')[0]}-x86_64-cpu,socket-id=0,thread-id=0"
        return [
            ("-smp", f"1,maxcpus={cores},sockets=1,cores={cores},threads=1"),
            *(("-device", f"{device},core-id={core}") for core in turns),
        ]


def find_qemu() -> str:
    if qemu := shutil.which(_QEMU):
        return qemu
    raise PagelabError(f"a guest needs {_QEMU}; install it, as with `apt install qemu-system-x86`")
