"""Running the cases of a program that includes programs/paged_cases.h."""

import subprocess

import pytest

import pagelab


def run_case(program, capfd, case, number=0, cap="4M", **options):
    """Returns the result of a case that must find its memory intact."""
    result = pagelab.big_run([program, case, str(number)], cap=cap, **options)
    output, errors = capfd.readouterr()
    assert (result.exit_status, output) == (0, "intact\n"), errors
    return result


def require_success(command, what):
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip(f"{what} is not permitted here")
