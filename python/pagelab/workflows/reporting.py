"""`report`: everything that derives from a study's journal."""

from pathlib import Path

from pagelab.errors import file_errors
from pagelab.files import StrPath, replacing, write_text
from pagelab.runner.directory import StudyDirectory
from pagelab.runner.records import StudyFile
from pagelab.runner.summary import Study, summarise_study
from pagelab.runner.tables import SampleTables


def build_report(directory: StrPath) -> Study:
    """Rebuilds a study's tables, model, summary and report from the runs that it has recorded."""
    folder = StudyDirectory(Path(directory))
    folder.require_study()
    with folder.claimed():
        return write_results(folder)


def export_figures(study: Study, directory: StrPath) -> list[Path]:
    """Writes each chart of a study's report as SVG and as PDF, and returns the files."""
    from pagelab.report.drawing import to_pdf, to_svg
    from pagelab.report.html import study_charts

    folder, written = Path(directory), []
    with file_errors("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, chart in study_charts(study).items():
        svg = to_svg(chart)
        for suffix, data in {"svg": svg.encode(), "pdf": to_pdf(svg)}.items():
            written.append(folder / f"{name}.{suffix}")
            with replacing(written[-1]) as partial:
                partial.write_bytes(data)
    return written


def write_results(folder: StudyDirectory) -> Study:
    # Imported late, so that a study starts, or is refused, without waiting for the charts' library.
    from pagelab.report.html import render_report

    study, runs = StudyFile.load(folder.study_file), folder.read_runs()
    simulation = folder.read_simulation()
    tables = SampleTables(runs, simulation, study.clock_hz)
    tables.write(folder)
    results = summarise_study(study, runs, simulation, tables.runs())
    if results.fit:
        results.fit.save(folder.model)
    else:
        folder.model.unlink(missing_ok=True)
    results.save(folder.summary)
    write_text(folder.report, render_report(results))
    return results
