"""Input beyond the stated limits is refused by its cause, before it can fill the memory."""

import os
import subprocess
import tracemalloc
import zipfile

import openpyxl
import pytest

import pagelab
from pagelab import files
from pagelab.tables import find_table
from support import GIB, MIB

READERS = [
    pagelab.fit,
    pagelab.load_fit,
    pagelab.read_layout,
    pagelab.load_cpu,
    pagelab.stat_files,
]


@pytest.mark.parametrize("read", READERS)
def test_a_huge_file_is_refused_by_its_size(tmp_path, read):
    path = tmp_path / "huge.toml"
    path.touch()
    os.truncate(path, 1024 * GIB)
    with pytest.raises(pagelab.PagelabError, match=r"more than (1\.0 GiB|(16|64)\.0 MiB)"):
        read(path)


@pytest.mark.parametrize("read", [pagelab.fit, pagelab.load_fit, pagelab.read_layout])
@pytest.mark.parametrize("device", ["/dev/zero", "/dev/urandom"])
def test_an_endless_device_is_refused_by_its_start(read, device):
    with pytest.raises(pagelab.PagelabError, match=f"{device} (is not text|holds more than)"):
        read(device)


@pytest.mark.parametrize("read", [pagelab.fit, pagelab.load_fit, pagelab.read_layout])
def test_endless_text_is_refused(monkeypatch, read):
    monkeypatch.setattr(files, "MOST_INPUT_BYTES", 2 * MIB)
    with (
        subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless,
        pytest.raises(pagelab.PagelabError, match="holds more than"),
    ):
        read(f"/dev/fd/{endless.stdout.fileno()}")


def test_a_long_text_that_is_no_table_takes_little_more_memory_than_its_size():
    text = "12:00:01 GET /index.html, 200; 31 ms\n" * 300_000
    tracemalloc.start()
    try:
        assert find_table("log", text, {"runtime": "runtime"}.get) is None
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()


def test_json_nested_without_end_is_refused(tmp_path):
    (tmp_path / "model.json").write_text("[" * 100_000)
    with pytest.raises(pagelab.PagelabError, match="is not a pagelab"):
        pagelab.load_fit(tmp_path / "model.json")


@pytest.mark.parametrize(("lies", "message"), [(False, "unpacked, holds more"), (True, "CRC")])
def test_a_workbook_that_unpacks_to_too_much_is_refused(monkeypatch, tmp_path, lies, message):
    monkeypatch.setattr(files, "MOST_INPUT_BYTES", MIB)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 * MIB))
        if lies:
            archive.infolist()[0].file_size = 100
    with pytest.raises(pagelab.PagelabError, match=message):
        pagelab.fit(tmp_path / "bomb.xlsx")


@pytest.mark.parametrize("is_filled", [True, False])
def test_only_a_filled_cell_in_the_far_corner_is_refused(tmp_path, is_filled):
    book = openpyxl.Workbook()
    for row in [["R", "C"], *([100 + 2 * it, it] for it in range(4))]:
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.0"
    book.active["XFD1048576"] = "stray" if is_filled else None
    book.save(tmp_path / "book.xlsx")
    if is_filled:
        with pytest.raises(pagelab.PagelabError, match="column XFD and row 1048576"):
            pagelab.fit(tmp_path / "book.xlsx")
    else:
        assert len(pagelab.fit(tmp_path / "book.xlsx").frame()) == 4


@pytest.mark.parametrize("read", READERS[:4])
@pytest.mark.parametrize("filler", ["[", "9", " ", "\n"])
def test_a_long_run_of_one_character_is_refused(tmp_path, read, filler):
    (tmp_path / "input.toml").write_text(f"name = {filler * 20_000}x\n")
    with pytest.raises(pagelab.PagelabError):
        read(tmp_path / "input.toml")


@pytest.mark.parametrize("number", ["1e308", "1e-320"])
def test_a_sample_that_would_overflow_a_model_is_refused(tmp_path, number):
    (tmp_path / "runs.csv").write_text(f"R,C\n10,1\n12,2\n15,{number}\n")
    with pytest.raises(pagelab.PagelabError, match="line 4: walk_cycles cannot be"):
        pagelab.fit(tmp_path / "runs.csv")


@pytest.mark.parametrize("number", ["NaN", "1e999"])
def test_stored_numbers_are_finite(tmp_path, number):
    (tmp_path / "model.json").write_text(f'{{"noise": {number}}}')
    with pytest.raises(pagelab.PagelabError, match="not a finite number"):
        pagelab.load_fit(tmp_path / "model.json")


@pytest.mark.parametrize("row", ["{},,cycles,1000000,50.00,,", "7,,cycles,{},50.00,,"])
def test_a_count_that_would_overflow_is_refused(tmp_path, row):
    (tmp_path / "perf.out").write_text(row.format("9" * 400))
    with pytest.raises(pagelab.PagelabError, match="line 1 that cannot be read"):
        pagelab.stat_files(tmp_path / "perf.out")
