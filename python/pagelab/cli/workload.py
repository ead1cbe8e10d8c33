import os
from typing import Annotated

from typer import Argument

import pagelab


def workload(arguments: Annotated[list[str] | None, Argument()] = None) -> None:
    """Run a bundled benchmark."""
    command = pagelab.workload_command(*arguments or [])
    os.execve(command[0], command, os.environ)
