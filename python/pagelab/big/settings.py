"""What the user may choose about the pager."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.units import MIB, as_size, describe_size, format_size

SMALLEST_CAP = 4 * MIB
DEFAULT_DRIFT = 0.001


class PagerOptions(TypedDict):
    """The keywords that `big_run`, `big_boot` and `big_recipe` share."""

    store_limit: int | str | None
    spill_dir: StrPath | None
    spill_limit: int | str | None
    move: bool


@dataclass(frozen=True)
class PagerSettings:
    """Sizes are bytes, for all of the command's processes together."""

    #: The most paged memory that is resident and uncompressed.
    cap: int
    #: The most host memory for compressed pages; by default half of what is free beyond the cap.
    store_limit: int | None = None
    #: Where the nameless spill file goes; by default $TMPDIR or /var/tmp, whichever is on a disk.
    spill_directory: Path | None = None
    #: The largest spill file; 0 forbids one. By default, nearly all of the disk's free space.
    spill_limit: int | None = None
    #: Whether the program's clocks for intervals leave out pager time.
    clocks: bool = True
    #: Seconds by which a thread that computes may get ahead of one that waits for the pager.
    drift: float = DEFAULT_DRIFT
    #: False takes the path of kernels without UFFDIO_MOVE.
    move: bool = True
    #: Whether system calls may touch paged memory, which needs privilege. False promises that
    #: they never do, as with an emulated guest's RAM; one that does fails with EFAULT.
    system_calls: bool = True
    #: Only mappings of at least this size are paged; 0 also pages the `brk` heap.
    smallest_mapping: int = 0

    @classmethod
    def of(
        cls,
        cap: int | str,
        store_limit: int | str | None = None,
        spill_directory: StrPath | None = None,
        spill_limit: int | str | None = None,
        move: bool = True,
    ) -> "PagerSettings":
        """From sizes as people type them."""
        return cls(
            as_size(cap),
            store_limit=None if store_limit is None else as_size(store_limit),
            spill_directory=None if spill_directory is None else Path(spill_directory),
            spill_limit=None if spill_limit is None else as_size(spill_limit),
            move=move,
        )

    def __post_init__(self) -> None:
        if self.cap < SMALLEST_CAP:
            raise PagelabError(
                f"a cap of {describe_size(self.cap)} is too small; "
                f"give at least {format_size(SMALLEST_CAP)}"
            )
        if min(self.store_limit or 0, self.spill_limit or 0) < 0:
            raise PagelabError("a limit on the store or the spill file cannot be negative")
        if not 0 <= self.drift <= 3600:
            raise PagelabError("the drift bound must be between 0 and an hour, as in 1ms")
