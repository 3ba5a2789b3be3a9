"""The figures in the docs are those of the committed runs."""

import re
import statistics

from dgtf.recipe.loading import builtin_recipes, load_recipe
from scripts.measure import write_tables


def test_the_tables_are_current_and_average_the_runs():
    for path in write_tables.PAGES:
        page = path.read_text("utf-8")
        assert write_tables.tabulated(page) == page, "Run scripts/measure/write_tables.py."
    erm = [row for row in write_tables.rows_of("digits4*.csv") if row["recipe"] == "digits4_erm"]
    mean = 100 * statistics.fmean(float(row["target_accuracy"]) for row in erm)
    assert re.search(rf"\| digits4_erm \| {mean:.1f} ± [\d.]+ \| 32 px \|", write_tables.headline("digits4"))
    assert write_tables.headline("sgd_112px").count("| 112 px |") == 2


def test_an_average_over_some_targets_is_no_headline():
    assert "digits4_fact" in write_tables.table("rivals")
    assert "digits4_fact" not in write_tables.headline("rivals")


def test_each_measured_recipe_points_to_its_row_and_has_the_budget_that_was_measured():
    anchors = set(re.findall(r'<a id="(\w+)">', write_tables.PAGES[0].read_text("utf-8")))
    headers = "".join(path.read_text("utf-8") for path in builtin_recipes().values())
    assert set(re.findall(r"docs/results\.md#(\w+)", headers)) == anchors
    shortened = []
    for size, images in {112: 10_800, 224: 24_000}.items():
        shortened += (rows := write_tables.rows_of(f"*_{size}px*.csv"))
        assert {int(row["steps"]) * int(row["batch_size"]) for row in rows} == {images}
    for row in write_tables.rows_of("*.csv"):
        if row.get("finished") == "True" and row["recipe"] in builtin_recipes() and row not in shortened:
            train = load_recipe(row["recipe"]).train
            assert (train.steps, train.batch_size) == (int(row["steps"]), int(row["batch_size"]))
