import os
import signal
from typing import Annotated

from typer import Argument

import pagelab
from pagelab.run.inherited import ignored_signals
from pagelab.run.program import user_environment


def workload(arguments: Annotated[list[str] | None, Argument()] = None) -> None:
    """Run a bundled benchmark."""
    command = pagelab.workload_command(*arguments or [])
    for each, is_ignored in ignored_signals().items():
        signal.signal(each, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
    os.execve(command[0], command, user_environment())
