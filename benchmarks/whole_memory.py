"""Unprivileged studies of programs whose memory is shared, code or a file, each checked by a plain
paired experiment. That of PostgreSQL sets `huge_pages` itself, and so needs root."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from decisions import agreement, describe_speedup, plain_experiment, study
from markdown_table import print_table
from pagelab.host.reservation import Need, may_reserve, reserved
from pagelab.layouts.layout import PAGE_2M
from panel import JOBS, Job

_NOBODY = 65534
_AS_USER = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"] * (
    os.geteuid() == 0
)
_PREWARM = "select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')"


def _as_user(line: str) -> None:
    subprocess.run([*_AS_USER, "sh", "-ec", line], check=True, stdout=subprocess.DEVNULL)


def _postgres() -> Job:
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    os.environ["PATH"] += f":{tools}"
    os.environ |= {"PGHOST": str(Path.cwd()), "PGUSER": "bench", "PGDATABASE": "postgres"}
    options = ["-k", str(Path.cwd()), "-c", "listen_addresses=", "-c", "log_min_messages=fatal"]
    _as_user(
        f"initdb -D db -A trust -U bench -N; pg_ctl -D db -o {shlex.quote(shlex.join(options))} "
        "-l log -w start; trap 'pg_ctl -D db -w stop' EXIT; pgbench -i -s 60 -q 2>&1; "
        "psql -c 'create extension pg_prewarm'"
    )
    return Job(
        ["postgres", "-D", "db", *options, "-c", "shared_buffers=1GB", "-c", "huge_pages=off"],
        client="pgbench -S -n -M prepared -c 4 -t 20000",
        load=f'psql -qc "{_PREWARM}"',
        ready="pg_isready -q",
    )


def _reader() -> Job:
    source = Path(__file__).with_name("programs") / "reader.c"
    subprocess.run(["cc", "-O2", "-o", "reader", source], check=True)
    _as_user("head -c 1G /dev/urandom > index; sync index")
    return Job(["./reader", "index", "10000000"])


def _compiler() -> Job:
    """It writes no file, and so can run in time slices."""
    return replace(JOBS["g++"](), command=["g++", "-O2", "-S", "-o", "-", "heavy.cc"])


_JOBS: dict[str, Callable[[], Job]] = {"postgres": _postgres, "g++": _compiler, "file": _reader}


def row(name: str, pairs: int) -> list[str]:
    job = _JOBS[name]()
    summary, runs, seconds = study(name + "-study", job, "--quick", "--time=5m", prefix=_AS_USER)
    decision = summary["decision"]
    answer = decision["candidate"] if decision["outcome"] == "helps" else decision["outcome"]
    cells = [name, f"{answer}, {describe_speedup(**decision['speedup'])}", f"{runs}, {seconds:.0f}"]
    pages = decision["hugetlb_pages"]
    # A deployed layout leaves its file on huge pages, also for today's next run.
    is_checkable = name != "file" and (may_reserve() or not pages)
    if decision["outcome"] != "helps" or not pairs or not is_checkable:
        return [*cells, "–", "–"]
    action = decision["action"].split(" && ")[-1]
    job = replace(job, command=[*_AS_USER, *job.command])
    with reserved({PAGE_2M: Need(pages, is_open_ended=False)} if pages else {}):
        value, low, high = plain_experiment(
            shlex.join([*_AS_USER, "env"]) + f" {action}", job, pairs
        )
    return [*cells, describe_speedup(value, low, high), agreement(decision["speedup"], low, high)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(_JOBS))
    parser.add_argument("--pairs", type=int, default=30, help="of the plain experiment")
    parser.add_argument("--keep", type=Path, help="a folder for the studies")
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        if _AS_USER:
            os.chown(".", _NOBODY, _NOBODY)
            os.environ["HOME"] = str(Path.cwd())
        rows = [row(name, options.pairs) for name in options.jobs]
    print_table(["program", "quick study", "runs, seconds", "plain experiment", "agrees"], rows)


if __name__ == "__main__":
    main()
