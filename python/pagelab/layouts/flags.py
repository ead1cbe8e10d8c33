"""The flags with which the first Mosalloc took a layout."""

import re
from collections.abc import Mapping

from pagelab.errors import PagelabError, errors_at
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, Layout, Pool, Window
from pagelab.units import parse_size

_POOL_WORDS: dict[Pool, str] = {"mmap": "anon", "brk": "brk", "file": "file"}
_SIZE_WORDS = {PAGE_1G: "1gb", PAGE_2M: "2mb"}

#: Each short flag's long name.
FLAGS = {f"{word[0]}ps": f"{word}_pool_size" for word in _POOL_WORDS.values()} | {
    f"{word[0]}{end[0]}{size[0]}": f"{word}_{end}_{size}"
    for word in ("anon", "brk")
    for size in _SIZE_WORDS.values()
    for end in ("start", "end")
}
_SHORT = {name: short for short, long in FLAGS.items() for name in (short, long)}
#: Word processors turn a hyphen into a dash.
_FLAG = re.compile(r"(?<![\w-])[-\u2010-\u2015\u2212]{1,2}([a-z][\w-]*)", re.IGNORECASE)


def has_flags(text: str) -> bool:
    return any(_short_name(name) for name in _FLAG.findall(text))


def _short_name(name: str) -> str | None:
    return _SHORT.get(name.lower().replace("-", "_"))


def group_flags(text: str) -> dict[int, dict[str, str]]:
    """The flags of each layout, by the line that it starts on.

    A label such as `layout3:`, a blank line, or a flag that comes again starts a new layout.
    """
    layouts: dict[int, dict[str, str]] = {}
    current: dict[str, str] | None = None
    is_continued = False
    for number, raw in enumerate(text.splitlines(), start=1):
        line = raw.strip().removesuffix("\\")
        with errors_at(f"line {number}"):
            label, values = _split_flags(line, is_title_allowed=not layouts)
            if is_continued and current and (repeated := current.keys() & values.keys()):
                raise PagelabError(f"-{repeated.pop()} is given twice")
        if not is_continued and (label or not values or (current or {}).keys() & values.keys()):
            current = None
        if values:
            current = layouts.setdefault(number, {}) if current is None else current
            current.update(values)
        is_continued = raw.strip().endswith("\\")
    return layouts


def _split_flags(line: str, is_title_allowed: bool) -> tuple[str, dict[str, str]]:
    """The text before the first flag, and each flag's value."""
    label, *parts = _FLAG.split(line)
    label = label.strip(",;\"' \t")
    if bare := next(filter(_short_name, label.split()), None):
        raise PagelabError(f"{bare} lacks its dash")
    if label and not parts and not is_title_allowed and not label.endswith(":"):
        raise PagelabError(f"{label!r} is not a flag; start a comment with #")
    values: dict[str, str] = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if not (short := _short_name(name)):
            raise PagelabError(f"-{name} is not a layout flag; they are -{', -'.join(FLAGS)}")
        if short in values:
            raise PagelabError(f"-{short} is given twice")
        values[short] = value.strip().strip("=,;\"' \t")
    return label, values


def layout_of_flags(values: Mapping[str, str]) -> Layout:
    """A pool without a size grows as needed, and an offset that is not given is 0."""
    sizes = {}
    for flag, value in values.items():
        with errors_at(f"-{flag}"):
            sizes[flag] = parse_size(value)
    windows = []
    for pool, word in _POOL_WORDS.items():
        for page_size, size in _SIZE_WORDS.items():
            start, end = (sizes.get(f"{word[0]}{side}{size[0]}", 0) for side in "se")
            if start != end:
                windows.append(Window(pool, start, end, page_size))
    given = {pool: sizes.get(f"{word[0]}ps") for pool, word in _POOL_WORDS.items()}
    pool_sizes: dict[Pool, int] = {pool: size for pool, size in given.items() if size is not None}
    return Layout(windows, pool_sizes=pool_sizes)
