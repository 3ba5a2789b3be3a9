"""A round of labelling: the images worth a label, a sheet that lists the site, and a page to fill it in."""

import base64
import hashlib
import io
import logging
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import replace
from itertools import count as numbers
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from dgtf import destinations, files
from dgtf.data.index import Index, Row, joined
from dgtf.data.pixels.decoding import decode, memory_for
from dgtf.data.readers.manifest import read_text
from dgtf.destinations import Kind
from dgtf.errors import InputError
from dgtf.evaluation.outputs import Observer
from dgtf.runs import Run
from dgtf.settings.scale import Scale
from dgtf.sites.images import absolute, is_sheet, read_labels, sample, site_name, unlabelled_rows
from dgtf.sites.opening import load_site, trained_run
from dgtf.sites.sampling import pick

log = logging.getLogger(__name__)

SHEET, PAGE = "labels.csv", "label.html"
_MOST_PICKED = 1000
_FEWEST_CANDIDATES, _CANDIDATES_PER_PICK = 600, 3
_LONGEST_SIDE = 1200
_PAGE = Kind.starting("a labelling page", r"(?s)<!doctype html>.* - dgtf label</title>")


def label(
    run: str | Path,
    images: str | Path | Iterable[str | Path],
    *,
    out: str | Path,
    count: int = 40,
    image_folder: str | Path | None = None,
) -> dict[str, Any]:
    """Picks `count` of a site's images to label, and writes `labels.csv` and `label.html` in the folder `out`.

    `images` and `image_folder` are as for `predict`. The labels in an earlier round's `labels.csv` are kept,
    whether that is in `out` or among `images`.

    It returns the paths of the `sheet`, the `page` and the `picked` images, and how many were `labelled` already.

    Example:
        print(dgtf.label("runs/pacs", "new_site/", out="batch")["page"])
    """
    if not 1 <= count <= _MOST_PICKED:
        raise InputError(f"A round has from 1 to {_MOST_PICKED:,} images; got {count}. Label more in another round.")
    places = [images] if isinstance(images, str | Path) else list(images)
    origin, out = trained_run(run), destinations.check_folder(out, [run, *places], own=PAGE)
    sheet, page = out / SHEET, destinations.check_file(out / PAGE, _PAGE)
    rows = _site(places, image_folder, sheet)
    labelled, blank = rows[rows.labels != ""], rows[rows.labels == ""]

    classifier = origin.load_classifier()
    candidates = sample(blank, max(_FEWEST_CANDIDATES, _CANDIDATES_PER_PICK * count))
    pool, _ = load_site(origin, joined(labelled, candidates), classifier)
    if not (left := int((pool.index.labels == "").sum())):
        raise InputError("No image is left to label: each has a label, is a copy, is the run's own or cannot be read.")
    log.info("Choosing %d of %d images.", min(count, left), left)
    outputs = Observer(classifier)(pool, "Looking")
    picked = pool.index[pick(outputs.logits.argmax(axis=1), outputs.embedding, pool.index.labels != "", count)]

    rest = blank[~np.isin(blank.paths, picked.paths)]
    # The rest are shuffled, so that whoever goes on down the sheet labels a random sample.
    parts = picked, labelled, rest[np.random.default_rng(0).permutation(len(rest))]
    header = ["path", "label", "group"][: 3 if any(rows.groups) else 2]
    cells = (zip(part.paths, part.labels, part.groups, strict=True) for part in parts)
    table = [header, *(list(row[: len(header)]) for part in cells for row in part)]
    html = _page(origin, sheet.resolve(), table, picked, classifier.scale)
    if sheet.exists() and (len(read_labels(sheet).labelled) or _has_other_columns(sheet, header)):
        shutil.copy2(sheet, next(kept for n in numbers(1) if not (kept := out / f"labels.round{n}.csv").exists()))
    files.write_text(page, html)
    with files.spreadsheet(sheet) as write:
        for row in table:
            write(row)
    return {"sheet": sheet, "page": page, "picked": picked.files, "labelled": len(labelled)}


def adapt_command(run: str | Path, sheet: Path) -> str:
    return shlex.join(["dgtf", "adapt", str(run), "--data", str(sheet), "--labelled", "--out", "runs/site"])


def _has_other_columns(sheet: Path, header: list[str]) -> bool:
    return read_text(sheet).partition("\n")[0] != ",".join(header)


def _site(places: list[str | Path], image_folder: str | Path | None, earlier: Path) -> Index:
    """Every image, with the label and group that a sheet has for it. A given sheet wins over the `earlier` one."""
    found = unlabelled_rows(places, image_folder)
    sheets = [read_labels(place, image_folder) for place in places if is_sheet(place)]
    if earlier.exists():
        sheets.insert(0, read_labels(earlier))
        if set(found.paths).isdisjoint(absolute(joined(*sheets[0])).paths):
            raise InputError(f"{earlier} lists other images. Give --out another folder.")
    rows = {path: Row(path, "", "") for path in found.paths}
    for part in (absolute(part) for sheet in sheets for part in sheet):
        for path, name, group in zip(part.paths, part.labels, part.groups, strict=True):
            if name or path in rows:
                known = rows.get(path, Row(path, "", ""))
                rows[path] = known._replace(label=name or known.label, group=group or known.group)
    return replace(Index.from_rows(Path(), rows.values()), domains=np.full(len(rows), site_name(rows), object))


def _page(run: Run, sheet: Path, table: list[list[str]], picked: Index, scale: Scale) -> str:
    """Nothing on it tells what the model guessed."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    classes = run.result["classes"]
    data = {
        "key": "dgtf label " + hashlib.sha256(repr((sheet, classes)).encode()).hexdigest()[:16],
        "header": table[0],
        "rows": table[1:],
        "pictures": [_picture(path, scale) for path in picked.files],
        "classes": classes,
    }
    about = {"site": picked.domains[0], "sheet": sheet, "command": adapt_command(run.path.resolve(), sheet)}
    return environment.get_template("label.html.j2").render(round=data, **about)


def _picture(path: Path, scale: Scale) -> str:
    with memory_for(path):
        image = Image.fromarray(decode(path, scale))
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
