"""What samples of TLB misses amount to."""

from collections import Counter
from dataclasses import dataclass, field

from pagelab.errors import PagelabError
from pagelab.formats.readings import FunctionMisses, Source
from pagelab.layouts.layout import Pool

#: A function and its module.
Function = tuple[str, str]
UNKNOWN = "[unknown]"
KERNEL = "[kernel]"
#: With fewer, the 95% margin of a share can exceed 5 points.
_ENOUGH_SAMPLES = 400


@dataclass
class Recording:
    """Each sample counts for its period, where that is known, and otherwise once."""

    #: The samples that are misses.
    samples: int
    events: list[str] = field(default_factory=list)
    by_function: Counter[Function] = field(default_factory=Counter)
    by_address: Counter[int] = field(default_factory=Counter)
    by_pool_offset: Counter[tuple[Pool, int]] = field(default_factory=Counter)
    #: Why `regions` has no answer.
    why_no_regions: str | None = None
    caveats: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.samples < _ENOUGH_SAMPLES:
            self.caveats.append(
                f"Too few samples of TLB misses ({self.samples}) to rank functions or regions "
                f"reliably; sample a longer run, for at least {_ENOUGH_SAMPLES}."
            )

    def functions(self, top: int = 20) -> list[FunctionMisses]:
        return rank_functions(self.by_function, top, "measured")

    def regions(self) -> dict[int, int]:
        """User-mode misses by the address of their 2 MiB region, over all processes."""
        if self.why_no_regions:
            raise PagelabError(self.why_no_regions)
        return dict(sorted(self.by_address.items()))

    def pool_regions(self) -> dict[tuple[Pool, int], int]:
        """Misses by pool and offset. Only Mosmodel's bins have these, in place of addresses."""
        return dict(sorted(self.by_pool_offset.items()))


def rank_functions(misses: Counter[Function], top: int, source: Source) -> list[FunctionMisses]:
    ranked = sorted((+misses).items(), key=lambda item: (-item[1], item[0]))
    total = misses.total()
    return [
        FunctionMisses(function=function, module=module, share=count / total, source=source)
        for (function, module), count in ranked[:top]
    ]
