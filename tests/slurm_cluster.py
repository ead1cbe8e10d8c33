"""A real Slurm of one node, which lives in a temporary folder and listens on loopback only."""

import ipaddress
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import output_of, wait_until

_CONFIGURATION = """
ClusterName=tests
SlurmctldHost={host}({address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=node NodeHostname={host} NodeAddr={address} CPUs=4 RealMemory=1000
PartitionName=main Nodes=node Default=YES
PartitionName=crowded Nodes=node OverSubscribe=FORCE
"""


def _loopback_host():
    """Slurm listens on the address of the host's name. Gives the two, and a command's prefix."""
    rename = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
    if subprocess.run([*rename, "true"], capture_output=True, check=False).returncode == 0:
        return "localhost", "127.0.0.1", rename
    host = socket.gethostname()
    try:
        address = socket.gethostbyname(host)
    except OSError:
        address = None
    if address is None or not ipaddress.ip_address(address).is_loopback:
        pytest.skip("needs root, to give Slurm a host name that stands for loopback")
    return host.split(".")[0], address, []


def _free_ports(address):
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _listening_addresses(ports):
    found = []
    for table in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")):
        for line in table.read_text().splitlines()[1:] if table.exists() else []:
            _, local, _, state, *_ = line.split()
            address, port = local.split(":")
            if state == "0A" and int(port, 16) in ports:
                found.append(ipaddress.ip_address(bytes.fromhex(address)[::-1]))
    return found


@contextmanager
def _daemon(prefix, name, *arguments, folder):
    program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, f"{name} is missing; `make test` installs it"
    log = folder / f"{name}.log"
    # It ends with the tests, even if they are killed.
    command = [*prefix, "setpriv", "--pdeathsig", "TERM", program, *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        print(log.read_text())  # pytest shows it if a test has failed.


def queued_jobs():
    return output_of(["squeue", "--noheader", "--format=%i"]).split()


def cancel_all():
    if jobs := queued_jobs():
        output_of(["scancel", *jobs])
        wait_until(lambda: not queued_jobs(), "the queue to empty")


@contextmanager
def running_slurm():
    """Meanwhile, Slurm's commands talk to this cluster and to no other."""
    host, address, prefix = _loopback_host()
    ports = _free_ports(address)
    with ExitStack() as stack:
        # Not pytest's folder, whose path may be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in list(os.environ):
            if name.startswith(("SLURM", "SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_")):
                patch.delenv(name)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "slurm.conf").write_text(
            _CONFIGURATION.format(
                host=host,
                address=address,
                controller_port=ports[0],
                node_port=ports[1],
                user=pwd.getpwuid(os.getuid()).pw_name,
                folder=folder,
            )
        )
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{it}-file={folder}/munge.{it}" for it in ("key", "pid", "seed")]
        # It must be forced to use a folder that other users cannot enter, which is what we want.
        flags = ["--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(_daemon([], "munged", *flags, folder=folder))
        wait_until((folder / "munge.socket").exists, "munged", 30)
        stack.enter_context(_daemon(prefix, "slurmctld", "-D", folder=folder))
        wait_until(lambda: _listening_addresses(ports), "slurmctld", 30)
        stack.enter_context(_daemon(prefix, "slurmd", "-D", "-N", "node", folder=folder))
        wait_until(lambda: "idle" in output_of(["sinfo", "-h", "-o%t"]).split(), "slurmd", 30)
        assert [it.is_loopback for it in _listening_addresses(ports)] == [True, True]
        stack.callback(cancel_all)
        yield
