"""Runs a program under our Valgrind tool."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from pagelab.run.launch import Command, Exit, Unattended, launch
from pagelab.run.plan import Plan
from pagelab.run.program import user_environment
from pagelab.sim.valgrind import FLAGS_OF_ANY_TOOL, find_valgrind

_VALGRIND_FLAGS = [
    "--tool=pagelab",
    *FLAGS_OF_ANY_TOOL,
    # Following jumps translates much code twice, and counts instructions that a branch skips.
    "--vex-guest-chase=no",
]


#: Stands in for `launch`. It may call its last argument twice, to mark a server's measured part.
TracedLauncher = Callable[[Command, Unattended | None, Callable[[], None]], Exit]


class Tool:
    """Our Valgrind tool, made ready in a scratch directory."""

    def __init__(self, scratch: Path, launcher: TracedLauncher | None) -> None:
        valgrind = find_valgrind()
        self._scratch, self._launcher, self._valgrind = scratch, launcher, valgrind.launcher
        self._folder = valgrind.tool_directory(scratch)

    def run(
        self,
        flags: list[str],
        arguments: list[str],
        plan: Plan | None,
        unattended: Unattended | None,
        mark: Callable[[], None],
    ) -> Exit:
        environment = user_environment() | {"VALGRIND_LIB": str(self._folder)}
        flags = [*_VALGRIND_FLAGS, *flags, f"--log-file={self._scratch}/said.%p"]
        plain = nullcontext(Command(arguments, environment))
        with plan.command(arguments, environment) if plan else plain as command:
            traced = [str(self._valgrind), *flags, *command.arguments]
            run = Command(traced, command.environment), unattended
            return self._launcher(*run, mark) if self._launcher else launch(*run)

    def failure(self, ended: Exit) -> str | None:
        """How the program failed, with anything that Valgrind had to say."""
        if not ended.failure:
            return None
        logs = sorted(self._scratch.glob("said.*"))
        text = "\n".join(log.read_text(errors="replace") for log in logs)
        lines = [line.rpartition("== ")[2].strip() for line in text.splitlines()]
        remarks = " ".join([line for line in lines if line][:3])
        return f"{ended.failure}; Valgrind said: {remarks}" if remarks else ended.failure
