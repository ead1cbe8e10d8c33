"""A candidate as text that is ready to paste, and the folder that a layout needs for that."""

import itertools
import os
import re
import shutil
from pathlib import Path

from pagelab import _native
from pagelab.files import scratch_directory
from pagelab.host.hugepages import THP
from pagelab.layouts.layout import PAGE_2M
from pagelab.masking import mask_arguments, mask_variable
from pagelab.run.backing import Backing
from pagelab.run.plan import Plan, exported_variables, fits_ld_preload
from pagelab.run.verbatim import shell_line, shell_word
from pagelab.secret_names import MASK
from pagelab.text import as_text
from pagelab.timing.subject import ALL_2M, ALL_4K, Candidate, Subject
from pagelab.units import format_size

#: With a number, it stands for a secret in a command.
SECRET_VARIABLE = "SECRET_"


def deployed_backing(subject: Subject) -> Backing:
    return "hugetlb" if subject.backing == "hugetlb" or subject.machine.thp == "never" else "thp"


def export_layout(subject: Subject, layout: Candidate, deployed: Path) -> None:
    """Fills the layout's folder under `deployed`."""
    with scratch_directory() as scratch:
        plan = Plan(
            scratch,
            subject.layout(layout.windows or ()),
            {PAGE_2M: deployed_backing(subject)},
            subject.conditions,
        )
        plan.export(deployed / layout.name)


def as_variables(subject: Subject, layout: Candidate, deployed: Path) -> Candidate | None:
    """A layout as it was timed. `pagelab run` would add its own start to every run."""
    folder = deployed / layout.name
    if not fits_ld_preload(folder) or as_text(folder) != str(folder):
        return None
    name = subject.command[0]
    program = Path(subject.working_directory, name) if "/" in name else shutil.which(name) or name
    # A program that loads no library gets the layout from one that does, as that starts it.
    is_direct = _native.front_end(os.fsencode(program)) in (None, "preload")
    return Candidate(
        name=layout.name,
        way="layout",
        variables=exported_variables(folder, subject.environment),
        command=None if is_direct else ["/bin/sh", "-c", 'exec "$0" "$@"', *subject.command],
    )


def shell_command(subject: Subject, candidate: Candidate, layout_file: Path | None = None) -> str:
    """With the study's input and its campaign's variables. A layout without a file is named
    after its whole pools."""
    words = candidate.command or subject.command
    if candidate.windows is not None:
        pools = ({ALL_2M: "all", ALL_4K: "none"}.get(it, it) for it in candidate.name.split("+"))
        whole = [word for pool in pools for word in ("--huge", pool)]
        layout = ["--layout", str(layout_file)] if layout_file else whole
        words = ["pagelab", "run", *layout, *_run_options(subject), "--", *words]
    chosen = subject.chosen_environment
    variables = {name: mask_variable(name, it, is_inherited=True) for name, it in chosen.items()}
    settings = [f"{name}={shell_word(it)}" for name, it in (variables | _masked(candidate)).items()]
    stdin = ["<", shell_word(subject.stdin)] if subject.stdin else []
    return _asking_for_secrets(" ".join([*settings, shell_line(mask_arguments(words)), *stdin]))


def system_commands(candidate: Candidate, hugetlb_pages: int | None) -> list[str]:
    """What root must do before the program starts."""
    commands = [f"echo {it} | sudo tee {THP / name}" for name, it in candidate.system.items()]
    return commands + [f"sudo sysctl vm.nr_hugepages={hugetlb_pages}"] * bool(hugetlb_pages)


def _masked(candidate: Candidate) -> dict[str, str]:
    return {name: mask_variable(name, value) for name, value in candidate.variables.items()}


def _asking_for_secrets(command: str) -> str:
    """Each mask, which is within single quotes, becomes a variable that the shell insists on."""
    numbers = itertools.count(1)

    def variable(found: re.Match[str]) -> str:
        opened, closed = found["opened"], found["closed"]
        return (
            "'" * (not opened) + f'"${{{SECRET_VARIABLE}{next(numbers)}:?}}"' + "'" * (not closed)
        )

    # A quote beside the mask would only enclose nothing, so it goes.
    return re.sub(f"(?P<opened>')?{re.escape(MASK)}(?P<closed>')?", variable, command)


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
    if any(MASK in it or as_text(it) != it for it in _masked(candidate).values()):
        return None  # systemd would take a mask for the value, and it takes only UTF-8.
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "%": "%%", "\n": r"\n"})
    lines = (
        f'Environment="{name}={value.translate(escapes)}"' for name, value in variables.items()
    )
    return "\n".join(["[Service]", *lines])
