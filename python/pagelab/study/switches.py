"""The candidates that need no pagelab: the switches that fit a program, and the user's own."""

import mmap
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pagelab.errors import PagelabError, errors_at
from pagelab.run.program import require_runnable, user_environment
from pagelab.secret_names import is_secret
from pagelab.study.beyond_data import is_whole_pools
from pagelab.timing.subject import ALL_1G, BASELINES, Candidate, Subject, Way

TUNABLE, PYTHON_MALLOC = "glibc tunable", "PYTHONMALLOC=malloc"
_SWITCHES = (TUNABLE, PYTHON_MALLOC, "jemalloc option", "mimalloc option", "JVM flag")
_LAYOUT_NAMES = re.compile(r"(adaptive|growing|random|sliding\d+|threads|layout)-\w+")
_OTHER_MALLOC = re.compile(r"lib(je|mi|tc)malloc")
_PYTHON = re.compile(r"(lib)?python[\d.]*")
#: A copy of jemalloc inside another library reads its options under a prefix.
_JEMALLOC_VARIABLE = re.compile(rb"(?<=\0)[A-Z_]{0,24}MALLOC_CONF(?=\0)")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FORMS = "write 'LABEL=NAME=VALUE ...' or 'LABEL=-- COMMAND ...'"


def switches_for(subject: Subject, modules: Sequence[str]) -> Iterator[Candidate]:
    """`modules` are the executables and libraries that the program was seen to use."""
    names, environment = [Path(it).name for it in modules], user_environment()
    has_thp = subject.machine.thp != "never"

    def switch(way: Way, variables: Mapping[str, str], name: str | None = None) -> Candidate:
        return Candidate(name=name or way, way=way, variables=dict(variables))

    def extended(variable: str, setting: str, separator: str) -> dict[str, str]:
        return {variable: separator.join(filter(None, [environment.get(variable), setting]))}

    if "libjvm.so" in names:
        flag = "-XX:+UseTransparentHugePages" if has_thp else "-XX:+UseLargePages"
        program, *arguments = subject.command
        if Path(program).name == "java":
            yield Candidate(name="JVM flag", way="JVM flag", command=[program, flag, *arguments])
        else:
            yield switch("JVM flag", extended("JAVA_TOOL_OPTIONS", flag, " "))
        return
    jemalloc: set[str] = set()
    has_mimalloc = False
    for contents in _contents(modules):
        jemalloc |= _jemalloc_variables(contents)
        has_mimalloc |= contents.find(b"mimalloc: ") >= 0
    # The other allocators take the place of glibc's, unless they are inside another library.
    if not any(map(_OTHER_MALLOC.match, names)) and "MALLOC_CONF" not in jemalloc:
        tunable = extended("GLIBC_TUNABLES", f"glibc.malloc.hugetlb={1 if has_thp else 2}", ":")
        yield switch("glibc tunable", tunable)
        if any(map(_PYTHON.match, names)) and environment.get("PYTHONMALLOC") != "malloc":
            yield switch("PYTHONMALLOC", {"PYTHONMALLOC": "malloc"} | tunable, PYTHON_MALLOC)
    if jemalloc and has_thp:
        settings = (extended(variable, "thp:always", ",") for variable in sorted(jemalloc))
        yield switch(
            "jemalloc option", {name: value for it in settings for name, value in it.items()}
        )
    if has_mimalloc:
        # The option was renamed in version 2.1.
        options = ("MIMALLOC_ALLOW_LARGE_OS_PAGES", "MIMALLOC_LARGE_OS_PAGES")
        yield switch("mimalloc option", dict.fromkeys(options, "1"))


def _contents(modules: Iterable[str]) -> Iterator[mmap.mmap]:
    for module in modules:
        with (
            suppress(OSError, ValueError),
            Path(module).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
        ):
            yield contents


def _jemalloc_variables(contents: mmap.mmap) -> set[str]:
    found: set[str] = set()
    at = contents.find(b"MALLOC_CONF")
    if at >= 0 and contents.find(b"<jemalloc>") < 0:  # It only speaks of the variable.
        return found
    while at >= 0:
        near = contents[max(0, at - 25) : at + 12]
        found |= {it.decode() for it in _JEMALLOC_VARIABLE.findall(near)}
        at = contents.find(b"MALLOC_CONF", at + 1)
    return found


def parse_tries(specifications: Iterable[str]) -> list[Candidate]:
    """Reads the values of `--try`."""
    candidates: dict[str, Candidate] = {}
    for text in [specifications] if isinstance(specifications, str) else specifications:
        with errors_at(f"--try {text!r}"):
            candidate = _parse_try(text)
            if candidates.setdefault(candidate.name, candidate) != candidate:
                raise PagelabError("another --try has that label")
    return list(candidates.values())


def _parse_try(text: str) -> Candidate:
    label, _, rest = (part.strip() for part in text.partition("="))
    if not label or not rest or not label.isprintable():
        raise PagelabError(f"it needs a label and a change; {_FORMS}")
    if (
        label in (*BASELINES, ALL_1G, *_SWITCHES, "today")
        or _LAYOUT_NAMES.fullmatch(label)
        or is_whole_pools(label)
    ):
        raise PagelabError("pagelab has a candidate of that name; choose another label")
    if not re.search("=|--", rest) and is_secret(label, rest):
        raise PagelabError(f"{label} is taken for the label; put one before it: {_FORMS}")
    try:
        words = shlex.split(rest)
    except ValueError as error:
        raise PagelabError(f"its quotes do not match; {_FORMS}") from error
    end = words.index("--") if "--" in words else len(words)
    settings, command = [word.partition("=") for word in words[:end]], words[end + 1 :]
    for name, equals, _ in settings:
        if not equals or not _VARIABLE.fullmatch(name):
            raise PagelabError(f"{name!r} does not set a variable; {_FORMS}")
    if end < len(words):
        if not command:
            raise PagelabError(f"no command follows --; {_FORMS}")
        require_runnable(command)
    variables = {name: value for name, _, value in settings}
    return Candidate(name=label, way="own candidate", variables=variables, command=command or None)
