"""What a guest returned."""

from dataclasses import asdict, dataclass

from pagelab.big.statistics import PagerStatistics


@dataclass(frozen=True)
class GuestRun:
    """Cycles are simulated: an instruction or an idle nanosecond each, and None if untimed."""

    #: The script's exit status; 128 + N if signal N ended it.
    exit_status: int
    #: What the script printed, if it was captured.
    stdout: bytes | None
    stderr: bytes | None
    #: What it left in /out, relative to that.
    files: list[str]
    kernel: str
    memory: int
    #: The guest's MemTotal.
    usable_memory: int
    cpus: int
    #: From power-on to the script, and from there to its end.
    boot_cycles: int | None
    script_cycles: int | None
    #: Measured on the host: until the script started, and until the end.
    boot_seconds: float
    seconds: float
    #: None without the pager.
    pager: PagerStatistics | None

    def to_dict(self) -> dict[str, object]:
        fields = {name: it for name, it in asdict(self).items() if name not in ("stdout", "stderr")}
        return fields | {
            "pager": self.pager and self.pager.to_dict(),
            "sources": {"cycles": "simulated", "seconds": "measured"},
        }
