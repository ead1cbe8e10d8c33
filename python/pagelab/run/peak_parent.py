"""A small parent for a program, so that the kernel's peak of resident memory is the program's.

At an exec, Linux counts the memory that the process had until then in its peak, and a child of
pagelab has all of pagelab's. This runs as a script, in a Python of its own. The file that it is
given holds the request, and afterwards the answer.
"""

# `signal` and `pathlib` would double this process's memory.
import _signal  # type: ignore[import-not-found]
import marshal
import os
import resource
import sys


def _become(
    program: str,
    arguments: list[str],
    environment: dict[str, str],
    ignored: dict[int, bool],
    pipe: int,
) -> None:
    for each, is_ignored in ignored.items():
        _signal.signal(each, _signal.SIG_IGN if is_ignored else _signal.SIG_DFL)
    try:  # noqa: SIM105
        os.execve("", arguments, environment)
    except OSError:
        pass  # That brought in the code of the real call, which is not the program's memory either.
    os.write(pipe, b"%d" % resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    try:
        os.execve(program, arguments, environment)
    except OSError as error:
        os.write(pipe, b" %d" % (error.errno or 0))


def main(name: str) -> None:
    with open(name, "rb") as file:  # noqa: PTH123
        program, arguments, environment, ignored = marshal.load(file)
    was_ignored = _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL) == _signal.SIG_IGN
    # The program may signal its whole process group.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    answers, pipe = os.pipe()
    if not (child := os.fork()):
        try:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
            _become(program, arguments, environment, {_signal.SIGCHLD: was_ignored} | ignored, pipe)
        finally:
            os._exit(127)
    _, status, usage = os.wait4(child, 0)
    os.close(pipe)
    inherited, _, error = os.read(answers, 64).partition(b" ")
    answer = child, os.waitstatus_to_exitcode(status), int(error or 0)
    with open(name, "wb") as file:  # noqa: PTH123
        marshal.dump((*answer, usage.ru_maxrss, int(inherited or 0)), file)


if __name__ == "__main__":
    main(sys.argv[1])
