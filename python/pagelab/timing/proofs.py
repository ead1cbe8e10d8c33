"""What the watched runs show: whose backing has changed, and whether copies may take turns."""

from collections import Counter
from collections.abc import Sequence

from pagelab.host.limits import available_memory
from pagelab.host.numa import allowed_nodes
from pagelab.timing.comparison import is_bound_by_cpu
from pagelab.timing.records import RunRecord, peak_memory, proofs_of
from pagelab.timing.subject import NATIVE, Subject
from pagelab.units import describe_size

#: Where some memory is on huge pages anyway, its share varies by this much from run to run.
_LEAST_CHANGE = 0.05
#: Where none is, less than this cannot matter.
_LEAST_SHARE = 0.005
#: Copies may take this share of the memory that is available.
_ROOM = 0.5
#: A copy with less than this share of its usual user time has done less work.
_LEAST_WORK = 0.5
#: Fewer saved faults than this do not tell a run with huge pages from one without.
_TELLING_FAULTS, _TELLING_SHARE = 2000, 0.3


def why_unproved(runs: Sequence[RunRecord], name: str) -> str | None:
    """Why a candidate's time may not count."""
    proofs = proofs_of(runs)
    today, proof = proofs.get(NATIVE), proofs.get(name)
    if today is None or proof is None:
        return "it has not been run"
    if proof.rejected:
        return proof.rejected
    if proof.huge_share and not (today.use and today.use.huge_share):
        return None  # A run on a layout proves itself from inside.
    if today.use is None or proof.use is None:
        return "it ended before its memory could be looked at"
    before, after = today.use.huge_share, proof.use.huge_share
    if abs(after - before) < (_LEAST_CHANGE if before else _LEAST_SHARE):
        return "it put no more memory on huge pages"
    return None


def why_lapsed(runs: Sequence[RunRecord], run: RunRecord) -> str | None:
    """Whether a timed run of a switch lacked the huge pages that its watched run had.

    Looking would slow the run. But its faults tell, and a server can be looked at afterwards.
    """
    proofs = proofs_of(runs)
    today, proof = proofs.get(NATIVE), proofs.get(run.layout)
    if today is None or proof is None or proof is today:
        return None
    if run.use and today.use and proof.use:
        gained = proof.use.huge_share - today.use.huge_share
        has_lapsed = gained > 0.2 and run.use.huge_share < today.use.huge_share + gained / 2
    else:
        saved = today.faults - proof.faults
        is_telling = saved > max(_TELLING_FAULTS, _TELLING_SHARE * today.faults)
        has_lapsed = is_telling and run.faults > today.faults - saved / 2
    return "it did not get the huge pages that its watched run had" if has_lapsed else None


def why_no_slices(subject: Subject, runs: Sequence[RunRecord], wanted: bool | None) -> str | None:
    """`wanted` is True if the user vouches that copies cannot disturb each other."""
    if wanted is False:
        return "--no-sliced was given"
    if subject.service:
        return "the program is a server"
    if harm := next(filter(None, (run.harmed_by_slices for run in runs)), None):
        return harm
    if _copies_that_fit(subject, runs) < 2:
        return f"two copies of {describe_size(peak_memory(runs))} do not fit in memory"
    return None if wanted else _why_unsafe(subject, runs)


def _why_unsafe(subject: Subject, runs: Sequence[RunRecord]) -> str | None:
    if subject.prepare:
        return "each run needs --prepare"
    if subject.counted or any(run.energy for run in runs):
        return "this machine counts TLB misses or energy, which slices would distort"
    if subject.backing == "hugetlb":
        return "copies would compete for the hugetlb pages"
    # Not those on a layout, which are today's program again.
    watched = [
        it for it in proofs_of(runs).values() if not it.rejected and it.anonymous_bytes is None
    ]
    seen = [run.sharing for run in watched if run.sharing]
    if obstacle := next(filter(None, (it.obstacle for it in seen)), None):
        return f"the program {obstacle}"
    if len(seen) < max(1, len(watched)):
        return "the program's system calls were not watched when the study began"
    for path, count in Counter(path for it in seen for path in it.made).items():
        if count > 1 or len(seen) < 2:
            return f"the program writes {path}"
    if not is_bound_by_cpu(runs):
        return "the program is too short, or waits for more than the CPU"
    return None


def most_copies(subject: Subject, runs: Sequence[RunRecord], wanted: bool | None) -> int:
    """How many may take turns."""
    return 0 if why_no_slices(subject, runs, wanted) else _copies_that_fit(subject, runs)


def _copies_that_fit(subject: Subject, runs: Sequence[RunRecord]) -> int:
    room = _ROOM * available_memory()
    if subject.pinning and subject.pinning.node is not None:
        room /= max(1, len(allowed_nodes()))
    return int(room / max(1, peak_memory(runs)))


def harm_from_slices(runs: Sequence[RunRecord], run: RunRecord) -> str | None:
    """How a sliced run differs from the watched ones, in a way that the slices may explain."""
    proofs = [it for it in proofs_of(runs).values() if not it.rejected]
    usual = {it.stdout_digest for it in proofs}
    if len(proofs) > 1 and len(usual) == 1 and run.stdout_digest not in usual:
        return "the program printed something else when copies took turns"
    today = proofs_of(runs).get(NATIVE)
    if today and run.layout == NATIVE and run.user_time < _LEAST_WORK * today.user_time - 0.02:
        return "the program did less work when copies took turns, so it may stop by the clock"
    return None
