"""The flags with which the first Mosalloc took a layout."""

import re
from collections.abc import Mapping

from pagelab.errors import PagelabError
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
_FLAG = re.compile(r"(?<![\w-])[-–−]{1,2}([a-z][\w-]*)", re.IGNORECASE)


def has_flags(text: str) -> bool:
    return any(_short_name(name) for name in _FLAG.findall(text))


def _short_name(name: str) -> str | None:
    return _SHORT.get(name.lower().replace("-", "_"))


def split_flags(line: str) -> dict[str, str]:
    """Each flag's value. A label, such as `layout3:`, may come first."""
    _, *parts = _FLAG.split(line)
    values: dict[str, str] = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if not (short := _short_name(name)):
            raise PagelabError(f"-{name} is not a layout flag; they are -{', -'.join(FLAGS)}")
        if short in values:
            raise PagelabError(f"-{short} is given twice")
        values[short] = value.strip().strip("=,;\"' \t")
    return values


def layout_of_flags(values: Mapping[str, str]) -> Layout:
    """A pool without a size grows as needed, and an offset that is not given is 0."""
    sizes = {}
    for flag, value in values.items():
        try:
            sizes[flag] = parse_size(value)
        except PagelabError as error:
            raise PagelabError(f"-{flag}: {error}") from error
    windows = []
    for pool, word in _POOL_WORDS.items():
        for page_size, size in _SIZE_WORDS.items():
            start, end = (sizes.get(f"{word[0]}{side}{size[0]}", 0) for side in "se")
            if start != end:
                windows.append(Window(pool, start, end, page_size))
    given = {pool: sizes.get(f"{word[0]}ps") for pool, word in _POOL_WORDS.items()}
    return Layout(windows, {pool: size for pool, size in given.items() if size is not None})
