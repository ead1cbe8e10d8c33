"""The candidates that are a database's or a cache's own setting for huge pages."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pagelab.layouts.layout import PAGE_2M
from pagelab.layouts.specs import build_layout
from pagelab.run.usage import ResourceUse
from pagelab.timing.subject import Candidate, Subject

POSTGRESQL = "huge_pages=on"
#: For the others: their programs, the option, whether it takes hugetlb, and the lasting form.
_OPTIONS = [
    (("mariadbd", "mysqld"), "--large-pages", True, "`large-pages` under [mysqld] in my.cnf"),
    (("memcached",), "-L", False, "`-L` in memcached.conf"),
]


def server_settings(
    subject: Subject, use: ResourceUse, has_hugetlb: Callable[[int], bool]
) -> Iterator[Candidate]:
    """`use` is today's. `has_hugetlb` says whether a run can have so many pages."""
    programs = {Path(it).name for it in use.modules}
    if "postgres" in programs and use.account and use.account.share("shared") < 0.5:
        yield _for_postgresql(subject, use.account.largest_shared, has_hugetlb)
    for names, option, takes_hugetlb, lasting in _OPTIONS:
        if programs & {*names} and (command := _with_options(subject, names, [option])):
            yield Candidate(
                name=f"{min(programs & {*names})} {option}",
                way="server setting",
                command=command,
                hugetlb_pages=0 if takes_hugetlb else None,
                setting=lasting,
            )


def _for_postgresql(subject: Subject, shared: int, has_hugetlb: Callable[[int], bool]) -> Candidate:
    command = _with_options(subject, ("postgres", "postmaster"), ["-c", POSTGRESQL])
    command = command or _with_options(subject, ("pg_ctl",), ["-o", f"-c {POSTGRESQL}"])
    # As the server itself works out `shared_memory_size_in_huge_pages`.
    pages = shared // PAGE_2M + 1
    real = Candidate(
        name=POSTGRESQL,
        way="server setting",
        command=command,
        hugetlb_pages=pages,
        setting="`huge_pages = on` in postgresql.conf",
    )
    if command and has_hugetlb(pages):
        return real
    # The setting puts just this memory on pages of this size, and the layout needs no root.
    windows = list(build_layout(subject.layout(), huge="shared").windows)
    return real.model_copy(update={"windows": windows, "is_stand_in": True})


def _with_options(subject: Subject, names: Sequence[str], options: list[str]) -> list[str] | None:
    """None if the server is started by a script, which need not pass options on."""
    is_named = any(Path(word).name in names and shutil.which(word) for word in subject.command)
    return [*subject.command, *options] if is_named else None
