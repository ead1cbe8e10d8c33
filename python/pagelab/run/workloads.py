"""`workload`: the bundled benchmarks."""

import os
import shutil
import sysconfig

from pagelab.errors import PagelabError


def workload_command(*arguments: str) -> list[str]:
    """The command that runs a benchmark, as in `workload_command("gups", "--size", "1G")`."""
    schemes = (sysconfig.get_default_scheme(), "posix_user")
    folders = [*(sysconfig.get_path("scripts", scheme) for scheme in schemes), *os.get_exec_path()]
    program = shutil.which("pagelab-workload", path=os.pathsep.join(folders))
    if program is None:
        raise PagelabError("the benchmarks are not built; install pagelab again")
    return [program, *arguments]
