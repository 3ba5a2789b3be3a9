"""One HTML page that holds everything it shows, for a run or a sweep."""

from pathlib import Path

import jinja2

from dgtf import __version__, destinations, files
from dgtf.evaluation import wording
from dgtf.experiments.pages.run import run_page
from dgtf.experiments.pages.sections import Sections
from dgtf.experiments.pages.site import SiteSubject, is_new_site
from dgtf.experiments.pages.subject import Data, Subject
from dgtf.experiments.pages.sweep import sweep_page
from dgtf.experiments.summary import Summary
from dgtf.experiments.sweep import Sweep
from dgtf.runs import Run
from dgtf.sites.images import read_labels
from dgtf.text import percent


def report(
    path: str | Path, *, out: str | Path | None = None, data: str | Path | None = None, full: bool = False
) -> Path:
    """Writes the page for a run folder or a sweep folder, by default as `report.html` inside it.

    It returns the page's path. `data` is a newly labelled site, as for `evaluate`, to report on in place of the run's
    target; or else the run's own images, if they have moved. `full` adds what can take minutes: a check of every
    training label, however many there are, and t-SNE, FGSM and more of VDN's pictures.
    """
    path, sections = Path(path).expanduser(), Sections()
    run = None if (path / "sweep.json").exists() else Run.finished(path)
    out = destinations.check_file(out or path / "report.html", destinations.REPORT, [data])
    if run:
        template, page = "run", run_page(_subject(run, data), sections, full=full)
    else:
        template, page = "sweep", sweep_page(Summary(Sweep.open(path)), Data(data), sections, full=full)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("pages")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, span=wording.span, count=wording.count, counted=wording.counted)
    html = environment.get_template(f"{template}.html.j2").render(
        version=__version__, problems=sections.problems, **page
    )
    files.write_text(out, html.encode(errors="replace").decode())  # A file's name may not be text.
    return out


def _subject(run: Run, data: str | Path | None) -> Subject:
    if data is not None and is_new_site(run, rows := read_labels(data)):
        return SiteSubject(run, rows, data)
    return Subject(run, Data(data))
