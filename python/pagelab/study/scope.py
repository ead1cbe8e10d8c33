"""Which of a program's memory the candidates put on huge pages, and which was out of reach."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from pagelab.layouts.kinds import KIND_NAMES, MemoryKind, name_kinds
from pagelab.run.accounts import Account
from pagelab.timing.proofs import changed_kinds
from pagelab.units import MIB, describe_size

#: Less memory than this fits the TLBs anyway, and costs next to nothing.
NOTABLE_BYTES = 16 * MIB
_NOTABLE_SHARE, _MOST = 0.3, 0.5
#: A kind is named as out of reach if it is this share of all that was.
_NAMED_SHARE = 0.15
#: The seconds of a walk that misses the caches, and the share of the time that a change must save.
_DEAR_WALK, _NOTABLE_TIME = 200e-9, 0.05


def is_notable(size: int, resident: int) -> bool:
    return size > max(NOTABLE_BYTES, _NOTABLE_SHARE * resident)


class Scope(BaseModel):
    """What the decision speaks of."""

    #: The kinds of memory whose page size differed in some candidate that was timed.
    varied: list[MemoryKind] = []
    #: Today's resident bytes, and those of each kind that were on 4K pages in every timed run.
    resident: int = 0
    unreached: dict[MemoryKind, int] = {}
    #: The share of the page walks that falls to those, if the study has a miss profile.
    unreached_walks: float | None = None
    #: Whether those walks are enough to take a notable share of the time.
    could_walks_matter: bool = False

    @classmethod
    def of(
        cls,
        today: Account,
        timed: Sequence[Account],
        walks: Mapping[MemoryKind, int],
        cpu_time: float,
    ) -> "Scope":
        small = {kind: 1 - max(it.share(kind) for it in (today, *timed)) for kind in KIND_NAMES}
        changed = {kind for it in timed for kind in changed_kinds(today, it)}
        total, unreached = sum(walks.values()), sum(walks[it] * small[it] for it in walks)
        return cls(
            varied=[kind for kind in KIND_NAMES if kind in changed],
            resident=today.resident,
            unreached={
                kind: size
                for kind, held in today.kinds.items()
                if (size := round(held.resident * small[kind]))
            },
            unreached_walks=unreached / total if total else None,
            could_walks_matter=unreached * _DEAR_WALK > _NOTABLE_TIME * cpu_time,
        )

    @property
    def _unreached_bytes(self) -> int:
        return sum(self.unreached.values())

    @property
    def _is_most_memory_unreached(self) -> bool:
        return self._unreached_bytes > max(NOTABLE_BYTES, _MOST * self.resident)

    @property
    def is_mostly_unreached(self) -> bool:
        """Where the walks are known, they count and not the bytes."""
        if self.unreached_walks is None:
            return self._is_most_memory_unreached
        return self.unreached_walks > _MOST and self.could_walks_matter

    def _parts(self) -> str:
        least = _NAMED_SHARE * self._unreached_bytes
        return name_kinds(kind for kind, size in self.unreached.items() if size >= least)

    def _amount(self) -> str:
        size, whole = describe_size(self._unreached_bytes), describe_size(self.resident)
        return f"{size} of its {whole}, in {self._parts()},"

    def opening(self) -> str | None:
        """What a decision must say before all else."""
        walks = self.unreached_walks
        if self._is_most_memory_unreached:
            share = "" if walks is None else f" It has {walks:.0%} of the page walks."
            return (
                f"Most of this program's memory was out of reach: {self._amount()} stayed on 4K "
                f"pages in every run.{share}"
            )
        if walks is not None and self.is_mostly_unreached:
            return (
                f"Most of this program's page walks were out of reach: {walks:.0%} of them are in "
                "memory that stayed on 4K pages in every run."
            )
        return None

    def caveat(self) -> str | None:
        """For much memory that was out of reach, but not most."""
        if is_notable(self._unreached_bytes, self.resident) and not self.opening():
            return f"This does not speak of all memory: {self._amount()} kept its page size."
        return None
