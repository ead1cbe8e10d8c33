"""What the figures of `big run` do not cover, and what failed because of the pager."""

import resource
import signal

from pagelab.big.settings import PagerSettings
from pagelab.big.statistics import PagerStatistics
from pagelab.host.limits import describe_mapping_limits
from pagelab.units import MIB, describe_size

#: Any program has some stacks and static data, and the pager keeps a few frames in each.
_USUAL_UNPAGED = 64 * MIB
USE_A_GUEST = "run it in a guest, with `pagelab big boot --program`"
_PINNING_CALLS = {
    "aio": "Linux's asynchronous I/O",
    "device": "a call on a device, or a device's socket",
    "direct_io": "an O_DIRECT read behind libc's back",
    "io_uring": "io_uring",
    "remote_write": "process_vm_writev",
}
_REFUSALS = {
    "bare_read": "a read that bypassed libc was refused, since its file system (FUSE, 9p, NFS, SMB "
    f"or the like) could fill a page that is being evicted; copy the file, or {USE_A_GUEST}",
    "fork": "a fork failed because the child could not have reached the pager: the process had no "
    "descriptor left, or had changed both its root and its network namespace",
    **{
        call: f"the program was refused {words}, which is safe only with UFFDIO_MOVE; use Linux "
        "6.8 or later, without --no-move"
        for call, words in _PINNING_CALLS.items()
    },
    "listener": "the pager could not have a seccomp listener, as in some containers, so it swept "
    "without huge frames, and so more slowly",
    "lock": "the program could not lock memory, since evicted pages might reach this machine's "
    "swap; turn that off, or raise --cap to four times what the program locks",
    "queue": "the program was refused io_uring or Linux's asynchronous I/O, which could lose data "
    "on a FUSE, 9p, NFS or SMB file system; unmount it, if need be only after `unshare -m`",
    "user_namespace": "the program could not change a namespace after `unshare --pid`, since the "
    f"pager keeps a thread in each process; {USE_A_GUEST}",
}
_DUMPING_SIGNALS = {
    signal.Signals[f"SIG{name}"]
    for name in ["ABRT", "BUS", "FPE", "ILL", "QUIT", "SEGV", "SYS", "TRAP", "XCPU", "XFSZ"]
}


def caveats_of(
    last: PagerStatistics, settings: PagerSettings, status: int, were_cut_short: bool
) -> list[str]:
    caveats = []
    if last.peak_unpaged > _USUAL_UNPAGED * max(1, last.peak_processes):
        caveats.append(
            f"{describe_size(last.peak_unpaged)} of the program's memory was outside the cap; "
            "shared mappings, stacks and static arrays are not paged"
        )
    if last.peak_resident > settings.cap:
        caveats.append(
            f"{describe_size(last.peak_resident)} was resident, more than the cap; a stopped "
            "process, pages that a device is using, locked pages, some kinds of mutex and the "
            "tops of the program's own thread stacks cannot be evicted"
        )
    if last.processes:
        caveats.append(
            f"{last.processes} process(es) outlived the program, and were killed with the pager"
        )
    elif were_cut_short:
        caveats.append("processes that outlived the program were sent SIGTERM")
    if last.unfollowed:
        caveats.append(
            f"{last.unfollowed} ran without the pager, its cap and its clocks, being static, a Go "
            f"program, set-user-ID or unable to read pagelab's files; {USE_A_GUEST}"
        )
    if last.has_sandbox:
        caveats.append(
            "the program put itself in a seccomp sandbox, which may forbid the pager's own calls "
            f"or leave out its thread; turn the sandbox off, or {USE_A_GUEST}"
        )
    caveats += [_REFUSALS[call] for call in last.refused]
    if -status in _DUMPING_SIGNALS and last.evicted and resource.getrlimit(resource.RLIMIT_CORE)[0]:
        caveats.append(
            "a process dumps no core once it has evicted pages, which would show as zeros"
        )
    if status and (limits := describe_mapping_limits(*_own_limits())):
        caveats.append(f"if the program ran out of memory, lift the {' and the '.join(limits)}")
    return caveats


def _own_limits() -> list[int]:
    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return [resource.getrlimit(kind)[0] % (1 << 64) for kind in kinds]
