"""No feature stores a secret among its results, and programs still get the true one."""

import json
import os
import shutil
from pathlib import Path

import pytest

import pagelab
from pagelab.campaigns.directory import CampaignDirectory
from pagelab.campaigns.jobs import StudyJob
from pagelab.campaigns.node_environment import Handover
from pagelab.campaigns.plan import read_plan
from pagelab.campaigns.worker import do_job
from pagelab.seals import secrets_directory
from pagelab.secret_names import MASK
from pagelab.study.actions import shell_command
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import StudyFile
from pagelab.study.tracing import as_studied, with_all_secrets
from pagelab.timing.subject import Candidate
from support import WORKLOAD, pagelab_here, study_here

pytestmark = pytest.mark.usefixtures("thp", "obeyed_tunable")

# It fails without the true secrets, and repeats them as careless programs do.
PROGRAM = f"""
echo "connecting with $2" >&2
[ "$1 $2" = "--token $(cat ../expected)" ] || exit 1
exec {WORKLOAD} gups --size 8M --updates 20K
"""
COMMAND = ["sh", "../program.sh", "--token", "hunter2", "db://me:hunter3@host"]
HANDED = "PAGELAB_JOB,PAGELAB_KEY"
QUICK = ["-o", "study", "--quick", "--repeats", 2, "--no-counters"]


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch, capfd):
    """The working directory. No file there, and nothing that was printed, may have a secret."""
    (tmp_path / "program.sh").write_text(PROGRAM)
    (tmp_path / "expected").write_text("hunter2")
    (folder := tmp_path / "results").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")
    yield folder
    files = [it for it in folder.rglob("*") if it.is_file()]
    assert [it for it in files if b"hunter" in it.read_bytes()] == []
    assert "hunter" not in capfd.readouterr().out


def runs():
    return list(map(json.loads, Path("study/journal.jsonl").read_text().splitlines()))


def test_a_study_goes_on_with_its_secrets_and_with_no_others():
    own = ["--try", "own=DB_PASSWORD=hunter4 GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]
    given = [*QUICK, "--prepare", "true --password=hunter5", "--json", "study.json"]
    said = study_here(*given, *own, "--", *COMMAND)
    assert MASK in Path("study/report.html").read_text()
    kept = list(secrets_directory().glob("[!.]*"))
    assert {it.stat().st_mode & 0o777 for it in kept} == {0o600}

    for remove in (False, True):
        if remove:
            shutil.rmtree(secrets_directory())
            assert "same --try" in study_here(*given, "--", *COMMAND, status=2)
        before = len(runs())
        more = ["--precision", 0, "--repeats", 3 + remove]
        said += study_here(*given, *more, *own * remove, "--", *COMMAND)
        assert len(runs()) > before
    assert not any("exit" in (it["rejected"] or "") for it in runs())

    said += (refusal := study_here(*given, "--", *COMMAND[:3], "hunter9", COMMAND[4], status=2))
    assert "another command (it differs in a secret" in refusal
    assert "hunter" not in said


def test_advice_runs_the_true_command_or_none():
    study_here(*QUICK, "--", *COMMAND)
    fields = json.loads(Path("study/study.json").read_text())
    Path("study/study.json").write_text(json.dumps(fields | {"is_deciding": True}))
    shutil.move(secrets_directory(), "../away")
    assert "secrets are not in" in pagelab_here("advise", "study")
    shutil.move("../away", secrets_directory())
    pagelab_here("advise", "study", "--repeats", 4, "--json", "advice.json")
    assert not StudyFile.load("study/study.json").is_deciding
    assert not any("exit" in (it["rejected"] or "") for it in runs())


def test_a_study_from_before_masking_goes_on_and_is_masked():
    study_here(*QUICK, "--", *COMMAND)
    fields = json.loads(Path("study/study.json").read_text())
    fields["subject"]["command"], fields["version"] = COMMAND, 2
    del fields["withheld"]
    Path("study/study.json").write_text(json.dumps(fields))
    study_here(*QUICK, "--", *COMMAND)


def test_a_secret_from_the_environment_stays_masked_in_another(monkeypatch):
    given = [*QUICK, "--prepare", "true hunter2", "--", "true", "hunter2"]
    with monkeypatch.context() as patch:
        patch.setenv("API_TOKEN", "hunter2")
        study_here(*given)
    monkeypatch.setattr("pagelab.secret_values._noted", set())
    shutil.rmtree(secrets_directory())
    study_here(*given)


@pytest.mark.parametrize("password", ["hunter2", "hunter", "hunter\\2", "hunter 2"])
@pytest.mark.parametrize("option", ["study --try", "stat --no-simulate --pages 4K --config"])
def test_a_forgotten_label_reveals_nothing(option, password):
    name, *options = option.split()
    assert "hunter" not in pagelab_here(name, *options, f"API_KEY={password}", "true", status=2)


def test_a_failing_programs_words_are_masked():
    said = study_here(*QUICK, "--", *COMMAND[:3], "hunter9", status=2)
    assert f"connecting with {MASK}" in said


def test_a_servers_commands_are_masked():
    client = ["--client", "true -H 'Authorization: Bearer hunter2'", "--ready", "true"]
    given = [*QUICK, *client, "--load", "PGPASSWORD=hunter3 true", "--repeats", 1]
    study_here(*given, "--", "sh", "-c", "trap exit TERM; while :; do sleep 0.02; done")


@pytest.mark.parametrize(
    "line",
    [
        "run",
        "mosalloc -d -bps 1GB",
        "stat --pages 4K --repeats 1 --no-simulate --report r.html --config a=TOKEN=hunter4",
        "sim --cpu skylake --report r.html",
        "trace -o t",
    ],
)
def test_what_a_command_writes_is_masked(line):
    name, *options = line.split()
    pagelab_here(name, "--json", "r.json", *options, "--", "true", *COMMAND[2:], "hunter2")
    if name == "trace":  # Its header is compressed.
        pagelab_here("sim", "t", "--cpu", "skylake")
        assert "hunter" not in str(pagelab._native.describe_trace(Path("t")))


def test_a_campaign_knows_a_changed_secret_without_storing_any(monkeypatch):
    def start(token):
        Path("../c.toml").write_text(
            f"""
            study = {{ quick = true, repeats = 1, warm-memory = false, counters = false }}
            [programs.p]
            command = "sh -c 'test $CONNECTION = $(cat expected)' sh --password hunter3"
            environment = {{ CONNECTION = "{token}" }}
            """
        )
        return pagelab.campaign("../c.toml", "out")

    def do_here(_, job):
        return do_job(CampaignDirectory(folder), job)

    folder = Path("out").absolute()
    monkeypatch.setattr("pagelab.campaigns.local.LocalExecutor.start", do_here)
    assert not start("hunter2").failures
    with monkeypatch.context() as patch:
        patch.setattr("pagelab.campaigns.local.LocalExecutor.start", pytest.fail)
        assert not start("hunter2").failures
    (study,) = folder.glob("programs/p/machine-*")
    stored = with_all_secrets(StudyFile.load(study / "study.json"))
    with as_studied(StudyDirectory(study), stored):
        assert os.environ["CONNECTION"] == "hunter2"
    advised = shell_command(stored.subject, Candidate(name="own", variables={"A": "b"}))
    assert advised.startswith('CONNECTION="${SECRET_1:?}" A=b sh -c ')
    assert "it differs in CONNECTION" in start("hunter4").failures["p/study"]


@pytest.mark.parametrize(
    ("export", "exported"),
    [("", None), ("ALL", "ALL"), ("NONE", HANDED), ("A=b", f"A=b,{HANDED}")],
)
def test_slurm_is_told_to_pass_a_jobs_secrets_on(export, exported):
    fields = {"subject": "p", "program": "p", "input": None, "directory": "/", "options": {}}
    handover = Handover(StudyJob(command=COMMAND, environment={}, **fields), [], export)
    assert handover.environment({}).get("SBATCH_EXPORT") == exported


def test_an_input_is_not_named_after_its_password():
    Path("../c.toml").write_text(
        "programs.p = {command = 'p {input}', inputs = ['db://u:pw@host']}"
    )
    (job,) = read_plan(Path("../c.toml"), {}).studies
    assert (job.subject, job.command) == ("p-u_masked_host", ["p", "db://u:pw@host"])
