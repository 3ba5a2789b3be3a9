"""The model card that goes with each export."""

from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from dgtf import __version__
from dgtf.findings import UNTRAINED, findings_in
from dgtf.text import markdown, percent


def model_card(result: dict[str, Any], recipe: dict[str, Any], check: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(text=markdown, percent=percent)
    # The card leaves the machine, so it keeps the names of the data and the weights, but not their places.
    data, weights = {**recipe["data"], "path": Path(recipe["data"]["path"]).name}, recipe["model"].get("weights", "")
    model = {**recipe["model"], "weights": weights if "://" in weights else Path(weights).name}
    toml = tomli_w.dumps({**recipe, "data": data, "model": model})
    return environment.get_template("card.md.j2").render(
        result=result,
        findings=findings_in(result),
        untrained=findings_in(result, *UNTRAINED),
        recipe=recipe,
        data=data,
        toml=toml,
        check=check,
        version=__version__,
    )
