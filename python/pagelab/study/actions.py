"""A candidate as text that is ready to paste."""

import shlex
from pathlib import Path

from pagelab.text import as_texts
from pagelab.timing.subject import Candidate, Subject
from pagelab.units import format_size


def shell_command(subject: Subject, candidate: Candidate, layout_file: Path | None = None) -> str:
    """With the study's input. A layout without a file is all-2M."""
    words = candidate.command or subject.command
    if candidate.windows is not None:
        layout = ["--layout", str(layout_file)] if layout_file else ["--huge", "all"]
        words = ["pagelab", "run", *layout, *_run_options(subject), "--", *words]
    program, *arguments = map(shlex.quote, as_texts(words))
    # The shell would take a bare `a=b/c` for a variable.
    program = f"'{program}'" if "=" in program and program[0] != "'" else program
    settings = [f"{name}={shlex.quote(value)}" for name, value in candidate.variables.items()]
    stdin = ["<", *map(shlex.quote, as_texts([subject.stdin]))] if subject.stdin else []
    return " ".join([*settings, program, *arguments, *stdin])


def _run_options(subject: Subject) -> list[str]:
    words = ["--backing", "hugetlb"] * (subject.backing == "hugetlb") + [
        "--strict"
    ] * subject.strict
    words += ["--target", subject.target] if subject.target else []
    return words + [f"--base={pool}:{format_size(base)}" for pool, base in subject.bases.items()]


def systemd_drop_in(candidate: Candidate) -> str | None:
    """For `systemctl edit SERVICE`, if variables are all that it takes."""
    variables = candidate.variables
    if candidate.way == "JVM flag" and candidate.command:
        variables = {"JAVA_TOOL_OPTIONS": candidate.command[1]}
    elif candidate.command or not variables:
        return None
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "%": "%%", "\n": r"\n"})
    lines = (
        f'Environment="{name}={value.translate(escapes)}"' for name, value in variables.items()
    )
    return "\n".join(["[Service]", *lines])
