"""How much of the host's memory and disk the pager may take."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from pagelab.big.settings import PagerSettings
from pagelab.errors import PagelabError
from pagelab.host.limits import available_memory
from pagelab.units import describe_size

_log = logging.getLogger("pagelab")
_NO_LIMIT = (1 << 63) - 1


def fitted_to_host(settings: PagerSettings) -> PagerSettings:
    """Fills in the defaults, and refuses what the host's memory cannot hold."""
    available = available_memory()
    spare = available - settings.cap
    store_limit = spare // 2 if settings.store_limit is None else settings.store_limit
    if spare <= 0 or store_limit > spare:
        wanted = f"a cap of {describe_size(settings.cap)}"
        if spare > 0:
            wanted += f" and a store of {describe_size(store_limit)}"
        raise PagelabError(
            f"only {describe_size(available)} of memory is available, too little for {wanted}; "
            f"lower --cap{' or --store-limit' if spare > 0 else ''}"
        )
    spill_limit = _NO_LIMIT if settings.spill_limit is None else settings.spill_limit
    return replace(
        settings,
        store_limit=store_limit,
        spill_directory=_spill_directory(settings.spill_directory) if spill_limit else None,
        spill_limit=min(spill_limit, _NO_LIMIT),
    )


def _spill_directory(chosen: Path | None) -> Path | None:
    if chosen is None:
        usual = map(Path, filter(None, [os.environ.get("TMPDIR"), "/var/tmp", "/tmp"]))
        return next((it for it in usual if _is_writable(it) and not _is_in_memory(it)), None)
    if not _is_writable(chosen):
        problem = "permission denied" if chosen.is_dir() else "it is not a directory"
        raise PagelabError(f"cannot spill to {chosen}: {problem}; choose another --spill-dir")
    if _is_in_memory(chosen):
        _log.warning(f"{chosen} is kept in memory, so spilling there frees none")
    return chosen


def _is_writable(directory: Path) -> bool:
    return os.access(directory, os.W_OK | os.X_OK) and directory.is_dir()


def _is_in_memory(directory: Path) -> bool:
    device = directory.stat().st_dev
    pattern = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (tmpfs|ramfs|devtmpfs) "
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
    return re.search(pattern, mounts, re.MULTILINE) is not None
