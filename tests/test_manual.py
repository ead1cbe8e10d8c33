"""The manual's links lead somewhere, and its flags exist."""

import re
import shlex

import pytest
from typer.main import get_command

from manual_pages import PAGES, README, ROOT, anchors, block_lines, code_spans, links
from pagelab import cli

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in links(page):
        if not link.startswith("https://"):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(README)} >= set(PAGES) - {README}


@each_page
def test_the_files_that_it_names_exist(page):
    folders = "benchmarks|crates|examples|python|scripts|tests|tracer"
    for text in [*code_spans(page), *block_lines(page)]:
        for name in re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.-]+", text):
            assert (ROOT / name).exists(), name


@pytest.fixture(scope="module")
def command_line():
    return get_command(cli._application(list(cli._COMMANDS)))


@each_page
def test_its_commands_and_their_flags_exist(page, command_line):
    for text in [*code_spans(page), *block_lines(page)]:
        for call in re.findall(r"(?:^|[|&] |-- |sudo )pagelab ((?:(?! -- ).)+)", text):
            command, words = command_line, shlex.split(call)
            while words and hasattr(command, "commands") and not words[0].startswith("-"):
                assert words[0] in command.commands, text
                command = command.commands[words.pop(0)]
            if not command.context_settings.get("ignore_unknown_options"):
                known = {flag for it in command.params for flag in [*it.opts, *it.secondary_opts]}
                used = {it[1] for word in words if (it := re.match(r"\[?(--?\w[\w-]*)", word))}
                assert used <= known | {"--help"}, text
