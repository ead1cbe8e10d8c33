"""The candidates that change the whole system's THP settings, which root may ask for."""

from collections.abc import Iterable, Iterator

from pagelab.errors import PagelabError, errors_at
from pagelab.host.hugepages import smaller_thp_sizes, thp_mode, thp_setting, thp_switch
from pagelab.host.settings import may_switch
from pagelab.timing.subject import Candidate
from pagelab.units import KIB, format_size, parse_size

#: What Arm's contiguous hint covers, and a size halfway from there to 2M.
_USUAL_SIZES = (64 * KIB, 512 * KIB)
_CHOICES = "write all, thp, shmem, mthp, or a size of THP such as 64K"


def system_candidates(choices: str | Iterable[str]) -> list[Candidate]:
    """Reads the values of `--system`."""
    text = choices if isinstance(choices, str) else " ".join(choices)
    words = text.lower().replace(",", " ").split()
    if words and not may_switch():
        raise PagelabError("--system changes the THP settings of the whole machine, and needs root")
    found: dict[str, Candidate] = {}
    for word in words:
        with errors_at(f"--system {word}"):
            for name, setting, value in _settings(word):
                if thp_setting(setting) not in (value, None):
                    found[name] = Candidate(
                        name=name, way="system-wide THP", system={setting: value}
                    )
    return list(found.values())


def _settings(word: str) -> Iterator[tuple[str, str, str]]:
    """Each candidate's name, its file and its value."""
    sizes = smaller_thp_sizes()
    if word in ("all", "thp"):
        # Where THP comes unasked, the question is what it costs.
        mode = "madvise" if thp_mode() == "always" else "always"
        yield f"THP {mode}", thp_switch(), mode
    if word in ("all", "shmem"):
        yield "shmem_enabled always", "shmem_enabled", "always"
    if word in ("all", "thp", "shmem"):
        wanted = [it for it in _USUAL_SIZES if it in sizes and word == "all"]
    elif not sizes and (word == "mthp" or word[0].isdigit()):
        raise PagelabError("this kernel has THP of only one size; the others came in Linux 6.8")
    elif word == "mthp":
        wanted = [it for it in _USUAL_SIZES if it in sizes]
    elif not word[0].isdigit():
        raise PagelabError(_CHOICES)
    elif (wanted := [parse_size(word)])[0] not in sizes:
        raise PagelabError(
            f"this kernel's smaller THP sizes are {', '.join(map(format_size, sizes))}"
        )
    for size in wanted:
        yield f"THP of {format_size(size)}", sizes[size], "always"
