"""Events' names, as perf and libpfm4 spell them."""

import functools
import re
from dataclasses import dataclass

#: The PMUs of a hybrid processor, one for each kind of core.
KINDS_OF_CORE = ("cpu_core", "cpu_atom", "cpu_lowpower")
_MODIFIERS = re.compile(r"[ukhIGHpPSDWebR]+")
_PLAIN_WORDS = {"cycles", "instructions", "branches", "faults", "cs", "migrations", "slots"}


@dataclass(frozen=True)
class Name:
    pmu: str
    #: In lower case, with `_` for `-`, and its unit masks in order after dots; or a raw code.
    event: str
    #: `:u`, `:k`, empty for both, or `:other`.
    mode: str


@functools.lru_cache(maxsize=4096)
def parse_name(text: str) -> Name:
    text, pmu, modifiers = re.sub(r"#\d+$", "", text.strip()), "", ""
    if unmerged := re.fullmatch(r"(.*) \[(.*)\]", text):
        text, pmu = unmerged.groups()
    if slashed := re.fullmatch(r"([^/]*)/([^/]*)/:?(\w*)", text):
        outer, inner, modifiers = slashed.groups()
        is_pmu = re.match(r"(?i)cpu$|cpu_(core|atom|lowpower)$|armv\d|power", outer)
        pmu, text = (outer, inner) if is_pmu else (pmu, f"{outer},{inner}")
    first, *rest = re.split(r"[:,]", text.rpartition("::")[2])
    event, *masks = first.split(".")
    for part in filter(None, rest):
        if _MODIFIERS.fullmatch(part) or part in ("U", "K"):
            modifiers += part.lower() if part in "UK" else part
        elif level := re.fullmatch(r"(?i)([ukh])=([01])", part):
            modifiers += level[1].lower() * int(level[2])
        else:
            masks += re.sub(r"(?i)^c(?:mask)?=(?:0x0*(?=\d$))?", "c=", part).split(".")
    words = [word.lower().replace("-", "_") for word in (event, *masks)]
    event = _raw_code(words) or ".".join([words[0], *sorted(words[1:])])
    return Name(pmu.lower(), event, _mode(modifiers))


def _raw_code(words: list[str]) -> str | None:
    """`r0e08` and x86's `event=8,umask=0xe` are one event."""
    if len(words) == 1 and re.fullmatch(r"r(0x)?[\da-f]+", words[0]):
        return f"r{int(words[0][1:], 16):x}"
    code = 0
    for word in words:
        if not (term := re.fullmatch(r"(config|event|umask|c)=(0x[\da-f]+|\d+)", word)):
            return None
        value = int(term[2], 16 if "x" in term[2] else 10)
        if term[1] == "event":
            value = value & 0xFF | value >> 8 << 32
        code |= value << {"umask": 8, "c": 24}.get(term[1], 0)
    return f"r{code:x}"


def _mode(modifiers: str) -> str:
    if "G" in modifiers and "H" not in modifiers:
        return ":other"
    levels = set(modifiers) & set("uk")
    if len(levels) == 1:
        return f":{levels.pop()}"
    return ":other" if "h" in modifiers and not levels else ""


def is_like_an_event(word: str) -> bool:
    return word in _PLAIN_WORDS or bool(re.search(r"\w[-_./:]\w|^r[\da-f]{2,}$", word))
