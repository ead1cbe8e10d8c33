"""Keeps a study from being continued with another program, input or machine."""

import os
import re
from collections.abc import Container, Iterable
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import file_digest
from pagelab.host.machine import this_machine
from pagelab.run.plan import Conditions
from pagelab.run.program import chosen_variables, find_program, user_environment
from pagelab.run.service import Service
from pagelab.text import as_text, as_texts
from pagelab.timing.records import StudyFile, Subject
from pagelab.timing.rig import Rig
from pagelab.timing.trial import Trials

REMEDY = "choose another directory with -o, or discard that study with --restart"
_FACT_NAMES = {"counted": "set of counted events", "threads": "largest count of --threads"}
_TELLING_VARIABLES = re.compile(
    r"(LC|LD|MALLOC|OMP)_\w+|\w+_NUM_THREADS|LANG|GLIBC_TUNABLES", re.ASCII
)


def describe_subject(trials: Trials, variables: Iterable[str] = ()) -> Subject:
    """`variables` are further ones that are known to matter."""
    named = {*variables, *chosen_variables()}
    here, stdin, prepare = as_texts(
        [str(Path.cwd()), str(trials.stdin or ""), trials.prepare or ""]
    )
    return Subject(
        command=as_texts(trials.arguments),
        working_directory=here,
        stdin=stdin or None,
        prepare=prepare or None,
        environment={
            name: as_text(value)
            for name, value in sorted(user_environment().items())
            if name in named or _TELLING_VARIABLES.fullmatch(name)
        },
        backing=trials.conditions.backing,
        strict=trials.conditions.strict,
        target=as_text(trials.conditions.target or "") or None,
        bases=dict(trials.bases),
        warm_memory=trials.warm_memory,
        machine=this_machine(),
        pinning=trials.rig.pinning,
        service=trials.rig.service,
        client_pinning=trials.rig.client_pinning,
        counted=trials.rig.counted,
        threads=trials.rig.threads,
    )


def trials_of(study: StudyFile, output: Path) -> Trials:
    """For further runs of a stored study's program, from its working directory and uncounted."""
    subject = study.subject
    return Trials(
        subject.command,
        Path(subject.stdin) if subject.stdin else None,
        subject.prepare,
        Conditions(subject.backing, subject.strict, subject.target),
        subject.bases,
        None,
        output,
        subject.warm_memory,
        rig=Rig(subject.pinning, subject.service, subject.client_pinning, threads=subject.threads),
    )


def warm_up_and_digest(trials: Trials) -> dict[str, str]:
    """Digests the files on the command line that a first run leaves alone; the rest are outputs."""
    names = [str(find_program(trials.arguments[0])), *trials.arguments[1:], str(trials.stdin or "")]
    names += [name.partition("=")[2] for name in names]  # As in --input=FILE.
    before = {name: _stamp(name) for name in names if as_text(name) == name}
    trials.warm_up()
    unchanged = [name for name, stamp in before.items() if stamp and stamp == _stamp(name)]
    return {name: file_digest(Path(name)) for name in unchanged}


def _stamp(name: str) -> tuple[int, int] | None:
    """The size and age of a readable file. Those in /proc, which change freely, have no size."""
    if not os.access(name, os.R_OK) or not Path(name).is_file():
        return None
    status = Path(name).stat()
    return (status.st_size, status.st_mtime_ns) if status.st_size else None


def _facts(subject: Subject) -> dict[str, object]:
    """Causes come before their effects: threads and a client change the cores and the command."""
    service = {
        f"--{name.replace('_', '-')}": getattr(subject.service, name, None)
        for name in Service.model_fields
    }
    return {"threads": subject.threads, **service} | dict(subject)


def require_same_subject(
    study: StudyFile, trials: Trials, directory: Path, ignored: Container[str] = ()
) -> None:
    earlier = _facts(study.subject)
    current = _facts(describe_subject(trials, study.subject.environment))
    for name, old in earlier.items():
        if old != current[name] and name not in ignored:
            then, now = (
                (" ".join(it) or None) if isinstance(it, list) else it
                for it in (old, current[name])
            )
            what = _FACT_NAMES.get(name, name.replace("_", " "))
            raise PagelabError(
                f"{directory} holds a study with another {what} (then {then}; now {now}); {REMEDY}"
            )
    for name, digest in study.inputs.items():
        if not _stamp(name) or file_digest(Path(name)) != digest:
            raise PagelabError(f"{name} has changed since the study in {directory} began; {REMEDY}")
