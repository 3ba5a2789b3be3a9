"""The figures in the docs are those of the committed runs."""

import statistics

from dgtf.recipe.loading import load_recipe
from scripts.measure import write_tables


def test_the_tables_are_current_and_average_the_runs():
    for path in write_tables.PAGES:
        page = path.read_text("utf-8")
        assert write_tables.tabulated(page) == page, "Run scripts/measure/write_tables.py."
    erm = [row for row in write_tables.rows_of("digits4") if row["recipe"] == "digits4_erm"]
    mean = 100 * statistics.fmean(float(row["target_accuracy"]) for row in erm)
    assert write_tables.scores(["digits4"])[1][-2].startswith(f"{mean:.1f} ± ")


def test_a_recipe_that_lacks_a_target_has_no_average():
    lines = {line[0]: line for line in write_tables.scores(["digits4", "rivals"])}
    assert lines["digits4_fact"][-2] == "-"


def test_each_run_had_the_budget_that_its_table_states():
    stated = {"papers_112px vdn_table4": 600 * 24, "sgd_112px": 720 * 15}
    stated["papers_224px sgd_224px vdn_224px auglearn_224px"] = 24_000
    for names, images in stated.items():
        rows = write_tables.rows_of(*names.split())
        assert {int(row["steps"]) * int(row["batch_size"]) for row in rows} == {images}
    for row in write_tables.rows_of("digits4", "rivals", "rivals_printed", "pacs_best", "best_resnet18", "waste"):
        train = load_recipe(row["recipe"]).train
        assert (train.steps, train.batch_size) == (int(row["steps"]), int(row["batch_size"]))
    training = {"art_painting": 1840, "cartoon": 2107, "photo": 1499, "sketch": 3531}  # PACS's official split.
    for row in write_tables.rows_of("vdn_full"):
        images = load_recipe(row["recipe"]).train.epochs * (sum(training.values()) - training[row["target"]])
        assert 0 <= int(row["steps"]) * int(row["batch_size"]) - images < int(row["batch_size"])
