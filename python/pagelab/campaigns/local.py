"""Runs jobs on this machine, one at a time, so that nothing of ours disturbs a timed run."""

import logging
import os
import subprocess
import sys

from pagelab.campaigns.directory import CampaignDirectory
from pagelab.campaigns.jobs import Job, job_name
from pagelab.run import inherited
from pagelab.run.program import user_environment

_log = logging.getLogger(__name__)


class LocalExecutor:
    def __init__(self, folder: CampaignDirectory, worker: str) -> None:
        """`worker` is a module, which gets the directory and our PID, and the job as its input."""
        # -P: a file in the user's folder must not stand in for a module.
        self._command = [sys.executable, "-P", "-m", worker, str(folder.path), str(os.getpid())]
        self._statuses: dict[str, int] = {}

    def active(self) -> set[str]:
        return set()

    def start(self, job: Job) -> bool:
        _log.info("Starting %s.", job_name(job))
        # In a group of its own, Ctrl-C reaches it once, through us, and cannot cut its clean-up.
        with subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            env=user_environment() | inherited.for_own_process(),
            process_group=0,
        ) as process:
            try:
                process.communicate(job.model_dump_json().encode())
            except BaseException:
                process.terminate()
                process.wait()
                raise
        self._statuses[job_name(job)] = process.returncode
        return True

    def explain_loss(self, job: Job) -> str:
        status = self._statuses[job_name(job)]
        return f"killed by signal {-status}" if status < 0 else f"exit status {status}"
