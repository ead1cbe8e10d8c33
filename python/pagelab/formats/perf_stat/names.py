"""Events' names, as perf and libpfm4 spell them."""

import functools
import re
from dataclasses import dataclass

#: The PMUs of Arm's cores, which are named after the core, or else numbered.
ARM_PMU = re.compile(r"armv\d\w*|apple_\w+_pmu")
#: Those of x86's cores, then those whose events belong to no core.
_OTHER_PMU = re.compile(r"cpu(?:_core|_atom|_lowpower)?|default_core|power\w*|tool|software")
_MODIFIERS = re.compile(r"[ukhIGHpPSDWebRX]+")
_PLAIN_WORDS = {"cycles", "instructions", "branches", "faults", "cs", "migrations", "slots"}
#: perf's terms, by the letters that libpfm4 has for them.
_LETTERS = {"cmask": "c", "inv": "i", "edge": "e"}
#: Where x86 has each term in a raw code.
_SHIFTS = {"config": 0, "event": 0, "umask": 8, "e": 18, "i": 23, "c": 24}
#: Terms that leave the count as it is.
_OF_NO_EFFECT = {
    *("period", "freq", "name", "metric_id", "percore", "time", "call_graph", "stack_size"),
    *("max_stack", "inherit", "overwrite", "no_overwrite", "precise", "pinned", "excl"),
    *("long", "rdpmc", "mh"),
}
_SOFTWARE = {"r2": "page_faults", "r5": "minor_faults", "r6": "major_faults"}
#: The generic cache events that we use, with every spelling that perf or libpfm4 takes.
_CACHES = {
    "dtlb": "d_?tlb|data_tlb",
    "itlb": "i_?tlb|instruction_tlb",
    "l1_dcache": "l1_dcache|l1_?d|l1_data",
    "llc": "llc?|l2",
}
_CACHE_EVENT = re.compile(
    rf"(?:perf_count_hw_cache_)?(?:{'|'.join(f'(?P<{k}>{v})' for k, v in _CACHES.items())})"
    r"_(?:loads?|read|(?P<store>stores?|write))"
    r"(?:_(?:(?P<miss>miss(?:es)?)|refs|reference|ops|access))?"
)


@dataclass(frozen=True)
class Name:
    pmu: str
    #: In lower case, with `_` for `-`, and its unit masks in order after dots; or a raw code.
    event: str
    #: `:u`, `:k`, empty for both, or `:other`.
    mode: str

    @property
    def code(self) -> int | None:
        return int(self.event[1:], 16) if re.fullmatch(r"r[\da-f]+", self.event) else None


@functools.lru_cache(maxsize=4096)
def parse_name(text: str) -> Name:
    text, pmu, modifiers = re.sub(r"#\d+$", "", text.strip()), "", ""
    if unmerged := re.fullmatch(r"(.*) \[(.*)\]", text):
        text, pmu = unmerged[1], unmerged[2].lower()
    if slashed := re.fullmatch(r"([^/]*)/([^/]*)/([\w:]*)", text):
        outer, inner, modifiers = slashed.groups()
        pmu, text = (outer.lower(), inner) if _is_pmu(outer) else (pmu, f"{outer},{inner}")
    words, terms = [], {}
    for position, part in enumerate(re.split(r"[:,]", text.rpartition("::")[2])):
        word = part.strip().lower().replace("-", "_")
        key, _, value = word.partition("=")
        if position and (_MODIFIERS.fullmatch(part) or part in ("U", "K")):
            modifiers += part.lower() if part in "UK" else part
        elif key in ("u", "k", "h") and value in ("0", "1"):
            modifiers += key if value == "1" else "0"
        elif key in _OF_NO_EFFECT:
            continue
        elif (number := _number(value or "1")) is not None and (value or key in _LETTERS):
            terms[_LETTERS.get(key, key)] = number
        elif word:
            words.append(value if key in ("event", "config") else word)
    event = _raw_code(words, terms, pmu) or _named(words, terms)
    if pmu == "software":
        event = _SOFTWARE.get(event, f"software.{event}" if event.startswith("r") else event)
    elif pmu and not _is_pmu(pmu):
        event = f"{pmu}.{event}"
    return Name(pmu, event, _mode(modifiers))


def _is_pmu(word: str) -> bool:
    return bool(ARM_PMU.fullmatch(word.lower()) or _OTHER_PMU.fullmatch(word.lower()))


def _number(text: str) -> int | None:
    is_number = re.fullmatch(r"0x[\da-f]{1,16}|\d{1,20}", text)
    return int(text, 16 if "x" in text else 10) if is_number else None


def _raw_code(words: list[str], terms: dict[str, int], pmu: str) -> str | None:
    """`r0e08` and x86's `event=8,umask=0xe` are one event."""
    codes = [int(it[1:], 16) for it in words if re.fullmatch(r"r(0x)?[\da-f]+", it)]
    if len(codes) != len(words) or not (codes or terms):
        return None
    code = sum(codes)
    for key, value in terms.items():
        if value and key not in _SHIFTS:
            return None
        # AMD has the top of an event's number above the counter mask.
        is_split = key == "event" and not ARM_PMU.fullmatch(pmu)
        code |= value & 0xFF | value >> 8 << 32 if is_split else value << _SHIFTS.get(key, 0)
    return f"r{code:x}"


def _named(words: list[str], terms: dict[str, int]) -> str:
    event, *masks = ".".join(words).split(".")
    masks += (f"{key}={value}" for key, value in terms.items() if value)
    # libpfm4 may give the result before the kind of access.
    ordered = sorted(masks, key=lambda it: it in ("miss", "access"))
    is_generic = not masks or event.startswith("perf_count")
    if is_generic and (found := _CACHE_EVENT.fullmatch("_".join([event, *ordered]))):
        cache = next(it for it in _CACHES if found[it])
        return (
            f"{cache}_{'store' if found['store'] else 'load'}{'_misses' if found['miss'] else 's'}"
        )
    return ".".join([event, *sorted(masks)])


def _mode(modifiers: str) -> str:
    """A `0` stands for a level that libpfm4 was told to leave out."""
    if "G" in modifiers and "H" not in modifiers:
        return ":other"
    levels = set(modifiers) & set("uk")
    if len(levels) == 1:
        return f":{levels.pop()}"
    return ":other" if set(modifiers) & set("h0") and not levels else ""


def is_like_an_event(word: str) -> bool:
    return word in _PLAIN_WORDS or bool(re.search(r"\w[-_./:]\w|^r[\da-f]{2,}$", word))
