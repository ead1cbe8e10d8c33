import pytest
from hypothesis import given
from hypothesis import strategies as st

from pagelab import Layout, PagelabError, Window, build_layout, read_layout, write_layout
from pagelab.units import format_size, parse_size
from support import GIB, MIB, error_of, published

HEADER = "type,pageSize,startOffset,endOffset\n"
CLEAN = HEADER + "brk,-1,0,67108864\nbrk,2097152,0,4194304\nmmap,1073741824,0,1073741824\n"
EXPECTED = Layout([Window("brk", 0, 4 * MIB), Window("mmap", 0, GIB, GIB)], {"brk": 64 * MIB})


@pytest.mark.parametrize(
    "text", ["2M", "2MB", "2MiB", "2m", " 2 mb", "2048k", "0x200000", "2,097,152", "2.097152E+06"]
)
def test_sizes_read_as_people_type_them(text):
    assert parse_size(text) == 2 * MIB


@pytest.mark.parametrize("text", ["", "M", "-2M", "2X", "1.5", "2,5M", "1e999", "2M4"])
def test_a_non_size_is_refused(text):
    with pytest.raises(PagelabError, match="not a size"):
        parse_size(text)


@given(st.integers(0, 1 << 20), st.integers(0, 30))
def test_a_formatted_size_reads_back(number, shift):
    assert parse_size(format_size(number << shift)) == number << shift


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").upper().rstrip().encode(),
        CLEAN.replace(",", " , ").replace("\n", ",,\n\n").encode(),
        ("Größen\n# a comment, with commas\n" + CLEAN).encode("cp1252"),
        b"page_size,type,start_offset,end_offset\n-1,brk,0,64MB\n2M,brk,0,0x400000\n1G,mmap,0,1g",
    ],
)
def test_a_layout_saved_another_way_reads_the_same(tmp_path, saved):
    (tmp_path / "layout.csv").write_bytes(saved)
    assert read_layout(tmp_path / "layout.csv") == EXPECTED


def test_the_written_form_is_mosallocs(tmp_path):
    write_layout(EXPECTED, tmp_path / "layout.csv")
    assert (tmp_path / "layout.csv").read_text() == CLEAN


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("heap,2M,0,2M", "line 2: 'heap' is not a pool"),
        ("brk,2M,0,2M\nbrk,2M,4M,lots", "line 3: 'lots' is not a size"),
        ("brk,2M,0", "line 2: endOffset is missing"),
        ("brk,2M,0,2,097,152", "line 2: 6 fields under 4 headings"),
        ("brk,64K,0,2M", "page size other than 4K, 2M or 1G"),
        ("brk,2M,0,3M", "not a whole number of 2M pages"),
        ("brk,2M,4M,2M", "must end after it starts"),
        ("brk,2M,100,2097252", "multiple of 4K"),
        ("file,2M,0,2M", "only 4K pages"),
        ("brk,2M,0,4M\nbrk,2M,2M,6M", "overlap"),
        ("brk,2M,0,2M\nbrk,2M,5M,7M", "cannot both be aligned"),
        ("brk,-1,0,2M\nbrk,2M,0,4M", "ends beyond its pool"),
        ("brk,-1,0,2M\nbrk,-1,0,4M", "already has another size"),
        ("mmap,2M,0,9T", "largest pool"),
    ],
)
def test_a_malformed_layout_is_refused_by_cause(tmp_path, rows, cause):
    (tmp_path / "bad.csv").write_text(HEADER + rows)
    with pytest.raises(PagelabError, match=f"bad.csv.*{cause}"):
        read_layout(tmp_path / "bad.csv")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(b"", "is empty"), (b"a,b\n1,2\n", "no header line"), (bytes(range(256)), "no header line")],
)
def test_a_bad_layout_gives_one_message_and_runs_nothing(tmp_path, contents, cause):
    (tmp_path / "bad.csv").write_bytes(contents)
    assert cause in error_of("run", "--layout", "bad.csv", "--", "touch", "ran", cwd=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("specs", "windows"),
    [
        ([], []),
        (["all", "none"], []),
        (["all"], ["brk:0-:2M", "mmap:0-:2M"]),
        (["ALL:1g"], ["brk:0-:1G", "mmap:0-:1G"]),
        (["brk:0-64M", "brk:64M-66M"], ["brk:0-66M:2M"]),
        (["mmap", "mmap:1G-2G:1G"], ["mmap:0-1G:2M", "mmap:1G-2G:1G", "mmap:2G-:2M"]),
        (["brk:0-8M", "brk:2M-4M:4K"], ["brk:0-2M:2M", "brk:4M-8M:2M"]),
    ],
)
def test_later_specifications_lie_over_earlier_ones(specs, windows):
    assert [str(window) for window in build_layout(huge=specs).windows] == windows


@pytest.mark.parametrize(
    "spec", ["some", "brk:64M", "brk:0-3M", "all:3M", "all:0", "file", "brk:x-2M"]
)
def test_a_bad_specification_is_named(spec):
    with pytest.raises(PagelabError, match=f"--huge {spec}: "):
        build_layout(huge=spec)


def test_mosallocs_own_files_load():
    mixed = read_layout(published("layouts/mixed_sizes.csv"))
    assert Window("mmap", 0, GIB, GIB) in mixed.windows
    assert mixed.pool_size("brk") == 8698986496
    alternating = published("layouts/alternating_2mb.csv")
    rows = [line.split(",") for line in alternating.read_text().split()[1:]]
    huge_bytes = sum(int(end) - int(start) for _, size, start, end in rows if size != "-1")
    assert sum(each.end - each.start for each in read_layout(alternating).windows) == huge_bytes
