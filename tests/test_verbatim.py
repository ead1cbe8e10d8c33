"""Any bytes survive being stored, and being printed for a shell."""

import os
import subprocess

import pytest

from pagelab.run.service import Service
from pagelab.run.verbatim import shell_line
from pagelab.timing.subject import Candidate

EVERY_BYTE = bytes(range(1, 256))
WORDS = [
    b"",
    b"\n",
    b"a\n\n",
    b"\xff",
    b"\\xff",
    b"%FF",
    b"caf\xe9\n",
    "größe".encode(),
    EVERY_BYTE,
]
TEXTS = list(map(os.fsdecode, WORDS))


def test_what_is_run_again_comes_back_from_json_unchanged():
    candidate = Candidate(name="own", command=TEXTS, variables={"A": TEXTS[-1]})
    assert Candidate.model_validate_json(candidate.model_dump_json()) == candidate
    service = Service(client=TEXTS[-1], stop=TEXTS[3])
    assert Service.model_validate_json(service.model_dump_json()) == service


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("name", ["plain", "a=b", "time", "done", "a=\udcff", "a b=c"])
def test_a_shell_reads_a_printed_command_as_it_was_run(tmp_path, shell, name):
    (tmp_path / name).write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    (tmp_path / name).chmod(0o755)
    line = shell_line([name, *TEXTS])
    assert line.replace("\n", "").isprintable()
    environment = {"PATH": f"{tmp_path}:/bin"}
    printed = subprocess.check_output([shell, "-c", line.encode()], env=environment)
    assert printed.split(b"\0")[:-1] == WORDS
