"""One life of a server: it gets ready, is loaded, serves its client, and stops."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from pagelab.host.isolation import Pinning, pinned
from pagelab.run.launch import Command, Exit, Served, Unattended
from pagelab.run.output import Output
from pagelab.run.server import Server, started
from pagelab.run.service import Service

#: Without a time limit, the seconds that a server may take to get ready, and to stop.
_PATIENCE = 300
_STOP_PATIENCE = 30
_POLL_SECONDS = 0.02
#: The shell's statuses for a command that it cannot run or find. Waiting will not mend those.
_CANNOT_RUN = (126, 127)

#: Surrounds the client's run. It is given the PID at the root of the server's processes.
Around = Callable[[int], AbstractContextManager[object]]


class _Failed(Exception):
    pass


class _ServerEnded(Exception):
    pass


class NotServed(Exception):
    """A further run of the client failed."""


@dataclass(frozen=True)
class Life:
    """A server that has served its client once, and could again."""

    #: The PID above all of its processes.
    root: int
    #: What it took to start and to load.
    start_seconds: float
    first: Exit
    measure: Callable[[], Exit]


@dataclass(frozen=True)
class Serving:
    service: Service
    output: Output
    server_pinning: Pinning | None
    client_pinning: Pinning | None
    #: Gets the server before it is stopped.
    go_on: Callable[[Life], None] | None = None

    def serve(self, command: Command, streams: Unattended, around: Around) -> Exit:
        """The result has the client's time, with what the server used in it."""
        has_ended, measured, failure, began = False, None, None, time.monotonic()
        with ExitStack() as cleanup:
            with pinned(self.server_pinning):
                server = cleanup.enter_context(started(command, streams))
            with pinned(self.client_pinning):
                try:
                    self._await_readiness(server, streams)
                    if self.service.load:
                        self._run("load", self.service.load, server, streams)
                    seconds = time.monotonic() - began
                    measured = self._measure(server, streams, around)
                    if self.go_on:
                        again = partial(self._measure_again, server, streams)
                        self.go_on(Life(server.root, seconds, measured, again))
                    self._stop(server, streams)
                except _Failed as reason:
                    failure = str(reason)
                except _ServerEnded:
                    has_ended = True
            ended = server.finish()
        if has_ended:
            how = ended.failure or "exited"
            failure = self.output.explain_server(f"the server {how} too soon", streams)
        if failure or not measured:
            return replace(ended, served=Served(failure))
        # How a server answers being stopped says nothing of the run.
        return replace(measured, peak_memory=ended.peak_memory)

    def _shell(
        self,
        name: str,
        line: str,
        server: Server,
        timeout: float | None,
        afterwards: ExitStack | None = None,
    ) -> Exit:
        ended = self.output.shell(
            name, line, timeout, {"PAGELAB_SERVER": str(server.pid)}, afterwards
        )
        if ended.status in _CANNOT_RUN:
            raise _Failed(self.output.shell_failure(name, ended))
        return ended

    def _run(
        self,
        name: str,
        line: str,
        server: Server,
        streams: Unattended,
        afterwards: ExitStack | None = None,
    ) -> Exit:
        ended = self._shell(name, line, server, streams.timeout, afterwards)
        # A client can notice a crash before the server's parent does.
        if server.ends_within(1 if ended.failure else 0):
            raise _ServerEnded
        if failure := self.output.shell_failure(name, ended):
            raise _Failed(failure)
        return ended

    def _await_readiness(self, server: Server, streams: Unattended) -> None:
        patience, ready = streams.timeout or _PATIENCE, self.service.ready
        deadline = min(time.monotonic() + patience, streams.deadline)
        while (left := deadline - time.monotonic()) > 0:
            if server.ends_within(_POLL_SECONDS):
                raise _ServerEnded
            probe = self._shell("ready", ready, server, left) if ready else None
            if probe.status == 0 if probe else server.is_listening():
                return
        sign = "the --ready command did not succeed" if ready else "it listened on no socket"
        raise _Failed(
            f"the server was not ready in {patience:g} s: {sign}; "
            + ("raise --timeout" if ready else "say with --ready when it is, or raise --timeout")
        )

    def _measure(self, server: Server, streams: Unattended, around: Around) -> Exit:
        with ExitStack() as unmeasured, around(server.root):
            before = server.usage()
            client = self._run("client", self.service.client, server, streams, unmeasured)
            used = server.usage().since(before)
        return replace(client, pid=server.pid, served=self._read_figures(), **used._asdict())

    def _measure_again(self, server: Server, streams: Unattended) -> Exit:
        try:
            return self._measure(server, streams, nullcontext)
        except _Failed as reason:
            raise NotServed(f"in a further run {reason}") from None
        except _ServerEnded:
            raise NotServed("it ended in a further run of its client") from None

    def _read_figures(self) -> Served:
        files = self.output.streams("client")
        service, text = self.service, self.output.printed("client")
        try:
            merit = service.read_merit(text) if service.merit else None
            return Served(merit=merit, latency=service.read_latency(text))
        except ValueError as reason:
            raise _Failed(f"{reason}; see {files.stdout}") from None

    def _stop(self, server: Server, streams: Unattended) -> None:
        patience = max(_STOP_PATIENCE, streams.timeout or 0)
        if self.service.stop:
            # Its status is ignored: it may lose its connection, since it ends the server.
            self._shell("stop", self.service.stop, server, patience)
        else:
            server.terminate()
        if not server.ends_within(min(patience, max(0, streams.deadline - time.monotonic()))):
            request = "the --stop command" if self.service.stop else "SIGTERM"
            raise _Failed(
                f"the server did not exit within {patience:g} s of {request}; give a --stop "
                "command that ends it, or raise --timeout"
            )
