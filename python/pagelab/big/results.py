"""What a run under the pager gives."""

from dataclasses import dataclass

from pagelab.big.statistics import PagerStatistics


@dataclass(frozen=True)
class BigRun:
    #: The exit status, or minus the signal that ended the program.
    exit_status: int
    #: Measured seconds on the host's clock, the pager's time included.
    runtime: float
    pager: PagerStatistics
    #: What the figures do not cover.
    caveats: list[str]

    def to_dict(self) -> dict[str, object]:
        return {
            "exit_status": self.exit_status,
            "runtime": self.runtime,
            "source": "measured",
            "pager": self.pager.to_dict(),
            "caveats": self.caveats,
        }
