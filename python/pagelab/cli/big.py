"""The `big` group. Each of its commands is the function `big_NAME` in the file of that name."""

import importlib
from typing import Any

from typer import Typer

from pagelab.cli.clashes import checked

#: With each one's parser settings.
_COMMANDS: dict[str, dict[str, Any]] = {
    "run": {"allow_interspersed_args": False},
    "boot": {},
    "recipe": {},
}

big = Typer(
    help="Run a process or a guest far larger than memory.",
    callback=lambda: None,
    no_args_is_help=True,
    rich_markup_mode=None,
)
for _name, _settings in _COMMANDS.items():
    _function = getattr(importlib.import_module(f"pagelab.cli.big_{_name}"), f"big_{_name}")
    big.command(_name, context_settings=_settings)(checked(_function))
