"""Samples under other people's headings, saved in other people's ways."""

import openpyxl
import pandas as pd
import pytest

import pagelab as library
from pagelab import PagelabError
from pagelab.formats.samples.table import read_samples
from pagelab.models.samples import summarise

CLEAN = "layout,runtime,walks\na,1.5,1000000\nb,2.25,2500000\nc,2.75,4000000\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace(".", ",").replace("000000", ".000.000").encode(),
        CLEAN.replace("1000000", '"1,000,000"').replace("\n", "\r\n").encode("utf-8-sig"),
        ("My runs\n\n" + CLEAN.replace(",", "\t").replace("runtime", "Runtime")).encode("utf-16"),
        (CLEAN.replace("walks", "M").replace("4000000", "4E+06") + "d,,7\n,,\n").encode(),
        (CLEAN.replace("2500000", '"25,00,000"') + "Total,6.5,7500000\n").encode(),
        CLEAN.replace("runtime,walks", "Run time [s],M (walks)").encode(),
        ("# " + CLEAN.replace(",", "  ")).encode(),
        ("#," + CLEAN.replace("\n", "\n7,").removesuffix("7,")).encode(),
        ('# layout,walks,runtime,faults\n# 5" pages\n' + CLEAN + "#d,3,7\n").encode(),
        (
            "```\n" + CLEAN.replace(",", " | ").replace("\na", "\n---|---:|---\na", 1) + "```"
        ).encode(),
        ("n," + CLEAN.replace("\n", "\n7,").removesuffix("7,") + "Mean,,2.2,2500000").encode(),
        ("of," + CLEAN.replace("\n", "\nmean,").removesuffix("mean,")).encode(),
        (CLEAN + ",6.5,7500000\n").encode(),
        (CLEAN + "Summe,6.5,7500000\n").encode(),
    ],
)
def test_a_table_saved_another_way_reads_the_same(tmp_path, saved):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(saved)
    saved, clean = (read_samples(tmp_path / it) for it in ("saved.csv", "clean.csv"))
    assert summarise(saved, None, False).points.equals(summarise(clean, None, False).points)


@pytest.mark.parametrize("error", ["#N/A", "#NV", "#DIV/0!", "#NAME?", "#¡VALOR!"])
@pytest.mark.parametrize("first", ["layout", "H", "remark"])
def test_a_failed_formula_is_an_empty_cell_and_no_comment(tmp_path, error, first):
    for name, cell in (("error", error), ("empty", "")):
        (tmp_path / name).write_text(f"{first},R,M\n{cell},1,2\n3,4,{cell}\n")
    pd.testing.assert_frame_equal(*(read_samples(tmp_path / it) for it in ("error", "empty")))


@pytest.mark.parametrize(
    ("rows", "runtime", "walks"),
    [
        ("R;M\n9,125;20", 9.125, 20),
        ("R;M\n9.125;20000", 9.125, 20000),
        ("R\tM\n9,125\t20000", 9.125, 20000),
        ("R;M\n9,125;20.000", 9.125, 20000),
        ("R\tM\n9.125\t20,000", 9.125, 20000),
        ('R,M\n"9,125",20', 9125, 20),
    ],
)
def test_three_decimals_are_told_from_thousands_with_a_note(tmp_path, rows, runtime, walks):
    (tmp_path / "runs.csv").write_text(rows)
    runs = read_samples(tmp_path / "runs.csv")
    assert list(runs.loc[2, ["runtime", "walks"]]) == [runtime, walks]
    assert "which is read as" in runs.attrs["notes"][0]


def test_a_sweep_to_predict_keeps_a_last_row_that_is_the_sum_of_the_others(tmp_path):
    (tmp_path / "rows.csv").write_text("M,C\n0,0\n1,40\n2,80\n3,120\n")
    assert len(read_samples(tmp_path / "rows.csv", need_runtime=False)) == 4


def test_a_row_that_is_taken_for_a_comment_is_named(tmp_path):
    (tmp_path / "runs.csv").write_text(CLEAN + "# slow day\n#4,3,7\n")
    (note,) = read_samples(tmp_path / "runs.csv").attrs["notes"]
    assert note.endswith("as comments: line 6.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("layout,walks\na,1\n", "no header line that names runtime"),
        ("runtime,walks\n", "has no rows"),
        ("runtime,walks\n1,2\n", "at least two layouts"),
        ("runtime,user_time\n1,2\n2,3\n", "no l2_hits, walks, walk_cycles or faults"),
        ("runtime,walks\n1,2\nfast,3\n", "line 3: runtime is 'fast'"),
        ("runtime,walks\n1,2\n0,3\n", "line 3: runtime cannot be 0"),
        ("runtime;walks\n1.500;2\n2.250;3\n", "may or may not be a fraction"),
        ("runtime;walks\n1;2,500\n2;3,000\n", "may or may not be a fraction"),
        ("layout,R,M\n#1,1,2\n#2,2,3\n", "has no rows. Rows that start with #"),
        ("R H M\n1 2 3\n4   6\n", "no header line"),
        ("runtime,runtime_unit,walks\n1,s,2\n2,cycles,3\n", "mix runtime units"),
        ("runtime,R,walks\n1,2,3\n", "two columns for runtime"),
        ("cycles,cpu-cycles:uk,cycles:ku,M\n1,2,3,4\n", "two columns for cycles"),
        ("Runtime (fortnights),M\n1,2\n", r"not known: Runtime \(fortnights\)"),
        ("R,walks (millions)\n1,2\n2,3\n", r"not known: walks \(millions\)"),
        ("R,M\n1,\n2,\n", "no l2_hits, walks"),
        ("R,M\n,1\n,2\n", "at least two layouts"),
        ("PK\x03\x04 cut short", "as a workbook"),
        ("runtime,walks,M\n1,2,3\n", "two columns for walks"),
    ],
)
def test_a_bad_table_is_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(PagelabError, match=cause):
        library.fit(tmp_path / "bad.csv")


def test_a_workbook_reads_like_its_csv(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the runs"])
    sheet = book.create_sheet("runs")
    rows = [["My runs"], [], [None, "layout", "Runtime\n(s)", "walks"], [None, 1, 1.125, 10]]
    for row in [*rows, [None, None, 1.375, "10"], [None, "b", 2.25, 2.5e12]]:
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    book.create_sheet("old").append(["R", "M"])
    book["old"].append([1, 2])
    book.save(tmp_path / "runs.xlsx")
    runs = read_samples(tmp_path / "runs.xlsx")
    assert runs[["layout", "runtime", "walks"]].to_records().tolist() == [
        (4, "1", 1.125, 10),
        (5, "1", 1.375, 10),
        (6, "b", 2.25, 2.5e12),
    ]
    assert runs.attrs["notes"] == ["Only the sheet runs is read, not old."]


LOADS, STORES = "dtlb_load_misses.walk_active", "dtlb_store_misses.walk_active"
AMD = "ls_l1_d_tlb_miss.all"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"R": 9, LOADS: 2, STORES: 3, f"{LOADS}:u": 1, f"{STORES}:u": 1}, {"walk_cycles": 5}),
        ({"R": 9, f"{LOADS}:u": 2, f"{LOADS}:k": 4, STORES.upper(): 3}, {"walk_cycles": 9}),
        ({"R": 9, f"{LOADS}:u": 2, f"cpu/{STORES}/u": 3}, {"walk_cycles": 5}),
        ({"R": 9, "C": 7, LOADS: 2, STORES: 3}, {"walk_cycles": 7}),
        ({"R": 9, "C": None, LOADS: 2, STORES: 3}, {"walk_cycles": 5}),
        ({"R": 9, AMD: 10, f"{AMD}_l2_miss": 4}, {"l2_hits": 6, "walks": 4}),
        ({"R": 9, "dTLB-load-misses": 2, "dTLB-store-misses": 3}, {"walks": 5}),
        ({"Runtime (s)": 2, "cpu-cycles": 8}, {"runtime": 8, "runtime_unit": "cycles"}),
        ({"runtime": 2, "cycles": 8, "cycles:u": 7}, {"runtime": 8, "runtime_unit": "cycles"}),
        ({"R": 3e9, "cycles": 8e9, "seconds": 1}, {"runtime": 3e9}),
        ({"runtime": 2, "runtime_unit": "s", "cycles": 8}, {"runtime": 2, "runtime_unit": "s"}),
        ({"Time (ms)": 2e7, "cycles": None}, {"runtime": 2e7, "runtime_unit": "ms"}),
        ({"duration_time": 2e9, "time": "noon"}, {"runtime": 2e9, "runtime_unit": "ns"}),
        ({"cycles:u": 5, "cycles:k": 2}, {"runtime": 7, "user_cycles": 5, "system_cycles": 2}),
        ({"R": 9, "Page Faults": 4, "user time (ms)": 1500}, {"faults": 4, "user_time": 1.5}),
        ({"R": 9, "power/energy-pkg/": 4, "power/energy-ram/": 1}, {"energy": 5}),
        ({"R": 9, "Energy (kJ)": 4}, {"energy": 4000}),
    ],
)
def test_columns_are_chosen_and_summed_by_their_headings(row, expected):
    assert read_samples(pd.DataFrame([row])).iloc[0][list(expected)].to_dict() == expected


def test_every_row_counts_the_same_events():
    table = {"R": [1, 2], "dtlb_load_misses.walk_completed": [5, None], "dTLB-load-misses": [7, 8]}
    runs = read_samples(pd.DataFrame(table))
    assert list(runs["walks"].fillna(-1)) == [5, -1]
    assert runs.attrs["notes"] == ["walks is that of loads alone."]


def test_user_mode_is_kept_from_fit_to_predict():
    totals = pd.DataFrame({"cycles": [20, 40, 60], LOADS: [2, 4, 6], STORES: [1, 1, 1]})
    both = totals.join((totals - 1).add_suffix(":u"))
    fit = library.fit(both, user_mode=True)
    assert fit.columns == {"runtime": "cycles:u", "walk_cycles": f"{LOADS}:u + {STORES}:u"}
    assert list(library.predict(fit, both)["runtime"]) == pytest.approx([19, 39, 59])
    with pytest.raises(PagelabError, match="has only totals"):
        library.predict(fit, totals)
    with pytest.raises(PagelabError, match="--user-mode needs"):
        library.fit(totals, user_mode=True)


def test_a_cost_in_its_own_unit_is_never_turned_into_cycles():
    table = pd.DataFrame({"R": [1, 2, 3], "C": [0, 5, 10], "runtime_unit": "seconds per request"})
    fit = library.fit(table, clock_hz=2e9)
    assert (fit.runtime_unit, fit.default) == ("seconds per request", "guarded")
    assert "alam" in fit.skipped


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["größe", "±", "€"])
def test_a_short_table_keeps_its_names_in_any_usual_encoding(tmp_path, encoding, name):
    (tmp_path / "runs.csv").write_text(f"layout;R\n{name};1\u00a0234,5\n", encoding=encoding)
    runs = read_samples(tmp_path / "runs.csv")
    assert list(runs.loc[2, ["layout", "runtime"]]) == [name, 1234.5]
