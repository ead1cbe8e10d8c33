"""A study's messages name flags. A campaign's user wrote keys, and is told of those."""

import re
from collections.abc import Container
from pathlib import Path

from pagelab.study.identity import REMEDY

#: Commands, a program's own words, and the values that two studies differ in.
_QUOTED = r"`[^`]*`|\((?:it said:|it differs|then) (?:[^()]|\([^()]*\))*\)"
_FLAG = (
    r"(?<![\w-])--(?P<negation>no-)?(?P<name>[a-z][a-z\d-]*)"
    r"(?: (?P<value>auto|thp|hugetlb|trace|sample)\b(?!:))?"
)


def in_the_files_terms(message: str, keys: Container[str], studies: Path) -> str:
    """`studies` is the folder whose deletion takes the place of `--restart`."""

    def reworded(found: re.Match[str]) -> str:
        if found["remedy"]:
            return f"put that back, or delete {studies} to measure anew"
        if found["restart"]:
            return f"delete {studies}"
        key = (found["name"] or "").replace("-", "_")
        if key not in keys:
            return found[0]
        if found["negation"]:
            return f"`{key} = false`"
        return f'`{key} = "{found["value"]}"`' if found["value"] else f"`{key}`"

    starting_again = rf"(?P<remedy>{re.escape(REMEDY)})|(?P<restart>(?:use )?--restart)"
    return re.sub(f"{_QUOTED}|{starting_again}|{_FLAG}", reworded, message)
