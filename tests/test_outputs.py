"""No command and no function lets an output replace an input, or another output."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import typer.main

import pagelab
from pagelab import cli
from pagelab.campaigns.directory import CampaignDirectory
from pagelab.output_kinds import JSON, REPORT, TRACE
from pagelab.outputs import CAMPAIGN, STUDY, Folder
from pagelab.study.directory import StudyDirectory
from stored_contents import STORED, digests
from support import PAGELAB, pagelab_here, study_here

SAMPLES = "layout,runtime,walk_cycles\nall-4k,3,900\na,2.6,600\nb,2.3,300\nall-2m,2,10\n"
#: The least that each command needs. `{}` is where further options go.
LINES = {
    "doctor": "{}",
    "study": "{} -- true",
    "run": "{} -- true",
    "stat": "{} -- true",
    "try": "--pid 1 {}",
    "apply": "--pid 1 {}",
    "trace": "-o t.trace {} -- true",
    "sim": "{} t.trace",
    "fit": "{} samples.csv",
    "predict": "{} model.json rows.csv",
    "advise": "{} study",
    "report": "{} study",
    "campaign": "{} c.toml",
    "big run": "--cap 8M {} -- true",
    "big boot": "--memory 1G {}",
    "big recipe": "-o results {} boot",
}


def commands():
    groups = [("", typer.main.get_command(cli._application(list(cli._COMMANDS))))]
    for prefix, group in groups:
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                groups.append((f"{name} ", command))
            elif name not in ("workload", "mosalloc"):  # These parse for themselves.
                yield prefix + name, command


def is_output(option):
    """By what the help says, and so independently of the table that the check goes by."""
    verbs = ("Write ", "Save ", "Keep what", "The trace to write")
    return (getattr(option, "help", None) or "").startswith(verbs)


def may_name_a_file(option):
    kinds = ("FILE", "PATH", "TRACE", "COMMAND", "SETUP", "CHANGE")
    return option.opts[0].startswith("-") and any(it in (option.metavar or "") for it in kinds)


COMMANDS = dict(commands())
CLASHES = [
    (name, output.opts[0], other.opts[0])
    for name, command in COMMANDS.items()
    for output in filter(is_output, command.params)
    for other in command.params
    if other is not output and (may_name_a_file(other) or is_output(other))
]


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    """A file that every test must leave as it is."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "kept.csv").write_text(SAMPLES)
    path.chmod(0o755)
    yield path
    assert path.read_text() == SAMPLES


def refusal(*arguments):
    before = digests(Path())
    message = pagelab_here(*arguments, status=2)
    assert digests(Path()) == before
    assert "would replace" in message or "would both write" in message
    return message


def with_options(name, options):
    return f"{name} {LINES[name].format(options)}".split()


def test_every_command_is_covered():
    assert COMMANDS.keys() == LINES.keys()
    assert all(any(map(is_output, it.params)) for it in COMMANDS.values())


@pytest.mark.parametrize(("name", "output", "other"), CLASHES)
def test_no_output_names_the_file_of_another_option(name, output, other):
    refusal(*with_options(name, f"{output} kept.csv {other} ./kept.csv"))


@pytest.mark.parametrize("name", [it for it in LINES if "--" in LINES[it].split()])
@pytest.mark.parametrize("program", ["./kept.csv", "cat kept.csv", "dd if=kept.csv"])
def test_no_output_replaces_the_program_or_its_arguments(name, program):
    refusal(*with_options(name, "--json kept.csv")[:-1], *program.split())


@pytest.mark.parametrize(
    "arguments",
    [
        *("fit kept.csv -o kept.csv", "fit . -o kept.csv", "predict m kept.csv --json kept.csv"),
        *("sim kept.csv --report kept.csv", "sim --json kept.csv -- sort kept.csv"),
        *("sim t --layout kept.csv:2 --json kept.csv", "stat --from a=kept.csv --json kept.csv"),
        *("sim t --design thp:file=kept.csv --json kept.csv", "campaign kept.csv --json kept.csv"),
        *("mosalloc -cpf kept.csv --json kept.csv true", "run --json new.txt -- tee new.txt"),
        "big boot --memory 1G --file . --console kept.csv",
        "study -o new --json new/journal.jsonl -- true",
        "campaign c.toml -o new --json new/studies.csv",
        "report study --figures new --json new/runtime.svg",
        "big recipe boot -o new --json new/report.html",
    ],
)
def test_other_ways_to_name_one_file_twice(arguments):
    refusal(*arguments.split())


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_is_its_file(kept, link):
    link(kept, "other")
    refusal("fit", "other", "-o", kept)
    refusal("fit", kept, "-o", "other")


def test_a_file_in_a_shell_line_or_a_campaign_is_an_input():
    refusal("run", "--json", "kept.csv", "--", "sh", "-c", "sort <kept.csv|wc")
    Path("c.toml").write_text("programs.p = {command = 'sort {input}', inputs = ['kept.csv']}")
    refusal("campaign", "c.toml", "--json", "kept.csv")


@pytest.mark.parametrize(("stream", "mode"), [("stdin", "r"), ("stdout", "a")])
def test_a_redirected_stream_counts(kept, stream, mode):
    with kept.open(mode) as file:
        command = [PAGELAB, "run", "--json", kept, "--", "true"]
        done = subprocess.run(command, stderr=subprocess.PIPE, check=False, **{stream: file})
    assert (done.returncode, b"standard " in done.stderr) == (2, True)


@pytest.mark.parametrize("output", ["run --json", "trace -o", "stat --report", "sim --json"])
@pytest.mark.parametrize("text", [SAMPLES, '{"source": "mine"}', "<!doctype html><title>x</title>"])
def test_no_output_replaces_a_file_of_another_kind(output, text):
    Path("x.txt").write_text(text)
    assert "delete it" in refusal(*output.split(), "x.txt", "--", "sh", "-c", "cat *.txt")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_what_a_release_wrote_is_known(release):
    folder = STORED / release
    kinds = {".json": JSON, ".trace": TRACE, ".html": REPORT}
    for path in folder.rglob("*"):
        if path.suffix in kinds and path.name != "contents.json":
            assert [it for it in kinds.values() if it.holds(path)] == [kinds[path.suffix]]
    for name in ("stat", "sim", "doctor"):
        fields = json.loads((folder / f"{name}.json").read_text())
        Path("bare").write_text(json.dumps(fields | {"format": None}))
        assert JSON.holds(Path("bare"))


@pytest.mark.parametrize(
    "line", ["run --json", "trace -o", "stat --pages 4K --repeats 1 --no-simulate --report"]
)
def test_a_command_may_renew_its_own_output_under_one_of_its_words(line, monkeypatch):
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")
    Path("status").touch()
    pagelab_here(*line.split(), "status", "--", "true")
    refusal(*line.split(), "status", "--", "true", "status")
    Path("status").unlink()
    for _ in range(2):
        pagelab_here(*line.split(), "status", "--", "true", "status")


def test_a_choice_is_no_file():
    for _ in range(2):
        trace = STORED / "0.2.0/imported.trace"
        pagelab_here("sim", trace, "--cpu", "skylake", "--design", "thp", "--json", "thp")


def test_a_trace_has_standard_output_to_itself():
    command = [PAGELAB, "trace", "-o", "/dev/stdout", "--", "echo", "hi"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert done.stderr.startswith(b"hi\n")
    assert done.stderr.endswith(b"into /dev/stdout\n")
    Path("t").write_bytes(done.stdout)
    assert TRACE.command_of(Path("t")) == ["echo", "hi"]

    sim = [PAGELAB, "sim", "/dev/stdin", "--cpu", "skylake"]
    piped = subprocess.run(sim, input=done.stdout, capture_output=True, check=False)
    assert b"save it as a file" in piped.stderr
    mixed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    assert (mixed.returncode, b"mixed into the trace" in mixed.stdout) == (2, True)


def test_what_destroys_nothing_is_allowed():
    for _ in range(2):
        pagelab_here("fit", "kept.csv", "-o", "model.json", "--json", os.devnull)
    assert json.loads(Path("model.json").read_text())["format"] == "pagelab-model"


def test_the_files_of_any_study_or_campaign_are_spared():
    shutil.copytree(STORED / "0.2.0/campaign", "old")
    (study,) = Path("old").glob("programs/*/machine-*")
    for path in (study / "layouts/all-2m.csv", study / "journal.jsonl", "old/summary.json"):
        refusal("fit", "kept.csv", "-o", path)
    refusal("study", "-o", study, "--restart", "--", "cat", study / "runs.csv")
    folder = Folder(study, STUDY)
    assert all(map(folder.owns, StudyDirectory(study)._contents()))
    campaign = vars(CampaignDirectory(Path("old")))
    assert all(Folder(campaign["path"], CAMPAIGN).owns(it) for it in list(campaign.values())[1:])


@pytest.mark.parametrize(
    "call",
    [
        lambda it: pagelab.fit(it).save(it),
        lambda it: pagelab.trace(["cat", it], it),
        lambda it: pagelab.trace(["true"], it, layout=it),
        lambda it: pagelab.import_trace(it, it),
        lambda it: pagelab.big_boot("true", memory="1G", files=[it], console=it),
    ],
)
def test_no_function_replaces_its_input(kept, call):
    with pytest.raises(pagelab.PagelabError, match=r"would replace|read as an input"):
        call(kept)


def test_no_report_replaces_what_it_is_of():
    trace = shutil.copy(STORED / "0.2.0/imported.trace", ".")
    Path("perf.txt").write_text("1000,,cycles,1000000,100.00,,\n")
    before = digests(Path())
    for write, result, source in [
        (pagelab.write_sim_report, pagelab.simulate(trace, cpu="skylake"), trace),
        (pagelab.write_stat_report, pagelab.stat_files("perf.txt"), "perf.txt"),
    ]:
        with pytest.raises(pagelab.PagelabError, match="read as an input"):
            write(result, source)
    assert digests(Path()) == before


@pytest.mark.usefixtures("thp")
def test_a_restart_discards_a_study_only_once_its_successor_has_run(monkeypatch):
    monkeypatch.setattr("pagelab.report.page.to_svg", lambda _: "")
    study = Path(shutil.copytree(STORED / "0.2.0/server", "study"))
    (study / "advice").mkdir()
    (study / "advice/layout-8M.csv").write_text("deployed")
    (study / "summary.json").chmod(0o600)
    before, options = digests(study), ["-o", study, "--restart", "--quick", "--repeats", 1, "--"]
    study_here(*options, "false", status=2)
    assert before.items() <= digests(study).items()

    StudyDirectory(study).clear()  # As a kill would leave it.
    assert pagelab.build_report(study).subject.service

    study_here(*options, "true")
    assert pagelab.Study.load(study / "summary.json").subject.command == ["true"]
    assert (study / "summary.json").stat().st_mode & 0o777 == 0o600
    assert (study / "advice/layout-8M.csv").read_text() == "deployed"
    assert not (study / ".discarded").exists()
