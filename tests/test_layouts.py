import pytest
from hypothesis import given
from hypothesis import strategies as st

from pagelab import (
    Layout,
    PagelabError,
    Window,
    build_layout,
    read_layout,
    read_layouts,
    write_layout,
)
from pagelab.units import format_size, parse_size
from support import GIB, MIB, error_of, published

HEADER = "type,pageSize,startOffset,endOffset\n"
CLEAN = HEADER + "brk,-1,0,67108864\nbrk,2097152,0,4194304\nmmap,1073741824,0,1073741824\n"
EXPECTED = Layout(
    [Window("brk", 0, 4 * MIB), Window("mmap", 0, GIB, GIB)], pool_sizes={"brk": 64 * MIB}
)


@pytest.mark.parametrize(
    "text",
    [
        "2M",
        "2MB",
        "2MiB",
        "2m",
        " 2 mb",
        "2048k",
        "0x200000",
        "2,097,152",
        "2.097152E+06",
        "2,097152E+06",
        "20,97,152",
        "2.097.152,00",
        "2,048 KB",
        "2,0M",
        "2097152 bytes",
    ],
)
def test_sizes_read_as_people_type_them(text):
    assert parse_size(text) == 2 * MIB


@pytest.mark.parametrize("text", ["", "M", "-2M", "2X", "1.5", "2,5", "2,09,7152", "1e999", "2M4"])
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
        ("file,1G,0,1G", "only 4K and 2M pages"),
        ("shared,2M,4K,2052K", "cannot shift"),
        ("brk,2M,0,4M\nbrk,2M,2M,6M", "overlap"),
        ("brk,2M,0,2M\nbrk,2M,5M,7M", "cannot both be aligned"),
        ("brk,-1,0,2M\nbrk,2M,0,4M", "ends beyond its pool"),
        ("brk,-1,0,2M\nbrk,-1,0,4M", "already has another size"),
        ("mmap,2M,0,9T", "largest pool"),
        ('mmap,2M,0,"1,500G"', "could be two sizes"),
        ("bss,2M,4K,2052K", "cannot shift"),
        ("bss,-1,0,2M", "only brk, mmap, shared and file take a size"),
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
        (["all"], ["brk:0-:2M", "bss:0-:2M", "mmap:0-:2M", "shared:0-:2M"]),
        (["ALL:1g"], ["brk:0-:1G", "bss:0-:1G", "mmap:0-:1G", "shared:0-:1G"]),
        (["brk:0-64M", "brk:64M-66M"], ["brk:0-66M:2M"]),
        (["mmap", "mmap:1G-2G:1G"], ["mmap:0-1G:2M", "mmap:1G-2G:1G", "mmap:2G-:2M"]),
        (["brk:0-8M", "brk:2M-4M:4K"], ["brk:0-2M:2M", "brk:4M-8M:2M"]),
    ],
)
def test_later_specifications_lie_over_earlier_ones(specs, windows):
    assert [str(window) for window in build_layout(huge=specs).windows] == windows


@pytest.mark.parametrize(
    "spec", ["some", "brk:64M", "brk:0-3M", "all:3M", "all:0", "code:1G", "brk:x-2M"]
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


RANGE_HEADER = "pool_type,pool_size,ragions_list_2mb,offset_2mb,ragions_list_1gb,offset_1gb\n"
SHIFTED = Layout(
    [Window("brk", 8192, 8192 + 6 * MIB), Window("mmap", GIB, 2 * GIB, GIB)],
    pool_sizes={"brk": 64 * MIB, "mmap": 4 * GIB},
)
FORMS = {
    "main": HEADER + "brk,-1,0,64MB\nmmap,-1,0,4GB\nbrk,2MB,8192,6299648\nmmap,1GB,1GB,2GB\n",
    "range": RANGE_HEADER + 'brk,64MB,"[0-3,1]",8KB,[],0\nmmap,4GB,[],0,[1],0\n',
    "flags": "-bps 64MB -aps 4GB -bs2 8KB -be2 6299648 -as1 1GB -ae1 2GB -as2 0 -ae2 0\n",
}
SAVINGS = {
    "as it is": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "upper case": lambda text: text.upper().rstrip().encode(),
    "lower case": lambda text: text.lower().encode(),
    "spaces": lambda text: text.replace(",", ", ").replace("\n", " \n\n ").encode(),
    "columns": lambda text: text.replace(",", "   ").encode(),
    "spaced units": lambda text: text.replace("4GB", "4 GiB").replace("64MB", "64 m").encode(),
    "hex": lambda text: text.replace("4GB", "0x100000000").encode(),
    "unquoted": lambda text: text.replace('"', "").encode(),
    "comments": lambda text: ("# for -bps 1GB\n" + text.replace("\n", "  # a, b\n")).encode(),
    "title": lambda text: ("My layout\n\n" + text).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same_however_it_is_saved(tmp_path, form, saving):
    (tmp_path / "layout").write_bytes(SAVINGS[saving](FORMS[form]))
    assert read_layout(tmp_path / "layout") == SHIFTED


@pytest.mark.parametrize(
    "text",
    [
        FORMS["main"].removeprefix(HEADER),
        FORMS["range"].replace("ragions", "regions"),
        "layout7: " + FORMS["flags"],
        FORMS["flags"].replace(" -", " \\\n  -"),
        FORMS["flags"].replace(" -", "\n-"),
        FORMS["flags"].replace("-bps ", "--brk-pool-size="),
        FORMS["flags"].replace("-", "\u2011"),
        FORMS["range"].removeprefix(RANGE_HEADER).replace("0-3", "0x0-0x3"),
    ],
)
def test_a_layout_typed_another_way_reads_the_same(tmp_path, text):
    (tmp_path / "layout").write_text(text)
    assert read_layout(tmp_path / "layout") == SHIFTED


def test_a_range_of_pages_leaves_out_its_end_and_says_so(tmp_path, caplog):
    (tmp_path / "layout").write_text(RANGE_HEADER + 'brk,4GB,"[0-3,7]",0,[],0\n')
    with caplog.at_level("INFO", "pagelab"):
        windows = read_layout(tmp_path / "layout").windows
    assert [str(window) for window in windows] == ["brk:0-6M:2M", "brk:14M-16M:2M"]
    assert "0-3 is 3 pages" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RANGE_HEADER + "brk,4GB,[3-1],0,[],0", "line 2: '3-1' is not a page number"),
        (RANGE_HEADER + "brk,4GB,[0-3],0,[0],0", "overlap"),
        (RANGE_HEADER + "brk,,[],0,[],0", "pool_size is missing"),
        (
            RANGE_HEADER.replace("list_2mb", "2m") + "brk,4GB,[0-3],0,[],0",
            "names .*ragions_list_2mb",
        ),
        ("-aps 2GB\n--mmap_end_2mb 4MB", "line 2: -mmap_end_2mb is not a layout flag"),
        ("ae2 4MB -aps 2GB", "line 1: ae2 lacks its dash"),
        ("-aps 2GB\n4MB", "line 2: '4MB' is not a flag"),
        ("-bps 1GB -bs3 0", "-bs3 is not a layout flag"),
        ("-bps 1GB -bps 2GB", "given twice"),
        ("-bps 1GB\n-bps", "line 2: -bps: '' is not a size"),
    ],
)
def test_the_other_forms_are_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "bad").write_text(text)
    with pytest.raises(PagelabError, match=cause):
        read_layout(tmp_path / "bad")


def test_a_file_of_several_layouts_says_which_is_used(tmp_path, caplog):
    (tmp_path / "flags").write_text("-bps 1GB\n\n-bps 2GB\n")
    assert read_layout(tmp_path / "flags:2").pool_size("brk") == 2 * GIB
    assert not caplog.text
    assert read_layout(tmp_path / "flags").pool_size("brk") == GIB
    assert "holds 2 layouts, of which this is the first" in caplog.text
    with pytest.raises(PagelabError, match="no number 3"):
        read_layout(tmp_path / "flags:3")


def test_every_published_layout_loads():
    found = {path.name: read_layouts(path) for path in published("layouts").iterdir()}
    assert found["sample_config_new_format.csv"] == found["sample_config_legacy_format.csv"]
    assert [[str(it) for it in layout.windows] for layout in found["flags_mcf.txt"]] == [
        [],
        *([f"mmap:{span}:2M"] for span in ("2M-4M", "0-2M", "0-4M", "0-2G")),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "first: -aps 1GB -ae2 4MB\nsecond: -bps 2GB -be2 8MB",
        "-aps 1GB\n-ae2 4MB\n\n-bps 2GB\n-be2 8MB",
        "brk:\n-aps 1GB \\\n -ae2 4MB\nmmap:\n-bps 2GB -be2 8MB",
    ],
)
def test_labels_and_blank_lines_part_layouts(tmp_path, text):
    (tmp_path / "flags").write_text(text)
    assert read_layouts(tmp_path / "flags") == [
        Layout([Window("mmap", 0, 4 * MIB)], pool_sizes={"mmap": GIB}),
        Layout([Window("brk", 0, 8 * MIB)], pool_sizes={"brk": 2 * GIB}),
    ]


@pytest.mark.parametrize(("pages", "count"), [("0-3,4-6", 6), ("4,0-3", 4), ("0,1,2", 3)])
def test_items_that_touch_join_as_in_mosalloc_or_are_warned_of(tmp_path, caplog, pages, count):
    (tmp_path / "layout").write_text(RANGE_HEADER + f"brk,4GB,[{pages}],0,[],0")
    assert read_layout(tmp_path / "layout").windows == (Window("brk", 0, count * 2 * MIB),)
    assert ("Mosalloc would drop" in caplog.text) == ("-" not in pages)
