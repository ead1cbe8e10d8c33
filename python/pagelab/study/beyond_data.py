"""The candidates that also put code, or read-only files, on huge pages."""

from collections.abc import Iterator, Sequence

from pagelab.layouts.kinds import MemoryKind, name_kinds
from pagelab.layouts.layout import Pool
from pagelab.layouts.specs import build_layout
from pagelab.run.accounts import Account
from pagelab.timing.subject import ALL_2M, ALL_4K, Candidate, Subject
from pagelab.units import MIB

#: Each candidate costs runs, so one is tried only with so many resident bytes, and this share of
#: all. A server's requests run through much code, however large its data is.
_LEAST_CODE, _LEAST_CODE_SHARE = 6 * MIB, 0.02
_LEAST_FILES, _LEAST_FILES_SHARE = 16 * MIB, 0.1
_NEARLY_ALL = 0.9


def code_and_files(subject: Subject, today: Account, with_data: bool) -> Iterator[Candidate]:
    """With `with_data` they add to all-2M, since one library deploys them all."""
    least = {
        "code": max(_LEAST_CODE, 0 if subject.service else _LEAST_CODE_SHARE * today.resident),
        "file": max(_LEAST_FILES, _LEAST_FILES_SHARE * today.resident),
    }
    pools: list[Pool] = [
        it
        for it in ("code", "file")
        if today.mappable.get(it, 0) >= least[it] and today.share(it) < _NEARLY_ALL
    ]
    for chosen in [[it] for it in pools] + [pools] * (len(pools) > 1):
        layout = build_layout(subject.layout(), huge=["all"] * with_data + [*chosen])
        yield Candidate.on_layout("+".join([ALL_2M if with_data else ALL_4K, *chosen]), layout)


def is_whole_pools(name: str) -> bool:
    """Whether it names all-2M, or one of those candidates."""
    return name == ALL_2M or name.startswith((f"{ALL_2M}+", f"{ALL_4K}+"))


def whole_kinds(varied: Sequence[MemoryKind]) -> str:
    """What such a candidate put on huge pages."""
    return "whole heap" if {*varied} <= {"heap", "static"} else name_kinds(varied)
