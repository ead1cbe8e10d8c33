"""The shell commands that put the machine into each labelled configuration."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import scratch_directory
from pagelab.masking import note_secrets
from pagelab.run.launch import Command, launch
from pagelab.run.output import Output
from pagelab.run.program import user_environment, variables_set
from pagelab.secret_names import is_secret

_log = logging.getLogger(__name__)
#: `command -p` finds `env` even after a setup has changed PATH.
_DUMP = "command -p env -0"
_RECORDING_EXPORTS = f"""{_DUMP} > "$0/before"; trap '{_DUMP} > "$0/after"' EXIT; eval "$1" """
_SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}


@dataclass(frozen=True)
class Setups:
    #: By label. Without configurations there is one, which has an empty label and does nothing.
    scripts: Mapping[str, str]
    scratch: Path

    @contextmanager
    def applied(self, label: str) -> Iterator[None]:
        """Runs a setup. Programs that start in the block get the variables that it exported."""
        script = self.scripts[label]
        try:
            changes = self.run(script, f"the setup of {label}") if script.strip() else {}
        except PagelabError:
            if label.isupper() and is_secret(label, script):  # The shell's complaint repeats it.
                raise PagelabError(
                    f"the setup of {label} failed; to set that variable, put a label before it, "
                    f'as in --config "mine=export {label}=$VALUE"'
                ) from None
            raise
        with variables_set(changes):
            yield

    def run(self, script: str, name: str) -> dict[str, str | None]:
        """Returns the variables that it changed."""
        output = Output(self.scratch)
        streams = output.streams("setup")
        (self.scratch / "after").unlink(missing_ok=True)
        arguments = ["sh", "-c", _RECORDING_EXPORTS, str(self.scratch), script]
        if failure := launch(Command(arguments, user_environment()), streams).failure:
            raise PagelabError(f"{name} {output.explain(failure, streams)}; correct it")
        if not (self.scratch / "after").exists():  # It ended in `exec`.
            return {}
        before, after = (_variables(self.scratch / name) for name in ("before", "after"))
        names = {*before, *after} - _SHELLS_OWN
        return {name: after.get(name) for name in names if after.get(name) != before.get(name)}


def _variables(dump: Path) -> dict[str, str]:
    entries = (it.partition("=") for it in os.fsdecode(dump.read_bytes()).split("\0") if it)
    return {name: value for name, _, value in entries}


@contextmanager
def prepared(configs: Mapping[str, str] | None, cleanup: str | None) -> Iterator[Setups]:
    """Runs `cleanup` however the block ends. Its failure does not cost the results."""
    if configs and not all(label.strip() for label in configs):
        raise PagelabError("a configuration needs a label, as in --config 'off=wrmsr -a 0x1a4 15'")
    note_secrets([*(configs or {}).values(), cleanup])
    with scratch_directory() as scratch:
        setups = Setups(configs or {"": ""}, scratch)
        try:
            yield setups
        finally:
            try:
                if cleanup:
                    setups.run(cleanup, "the --cleanup command")
            except PagelabError as error:
                _log.warning("%s", error)
