"""Data and runs whose scores would mislead: each is refused, corrected or marked, wherever the score goes."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import dgtf
from dgtf.data.checks.inspection import name_findings
from dgtf.data.index import Index, Row
from dgtf.findings import learning_findings
from dgtf.recipe.schema import Recipe
from dgtf.runs import Run
from dgtf.training.planning.plan import make_plan
from tests.helpers import CLASSES, command, tiny_recipe, write_domains, write_image


def kinds(result):
    return [finding["kind"] for finding in result["findings"]]


def card_of(run):
    return (run / "savedmodel/1/assets.extra/MODEL_CARD.md").read_text("utf-8")


def report_of(run):
    return dgtf.report(run).read_text("utf-8")


@pytest.mark.slow
def test_copies_of_sources_in_a_target_are_marked_and_not_scored(domains, tmp_path):
    data, out = shutil.copytree(domains, tmp_path / "data"), tmp_path / "run"
    shutil.copytree(data / "blue", data / "twin")
    for number in (0, 2, 4):  # In another format, and under the wrong class.
        Image.open(data / "grey/bär" / f"{number}.png").save(data / "red" / CLASSES[0] / f"copy{number}.bmp")
    recipe = tiny_recipe(data, {"train.steps": 60, "data.crop_from": 1.125})
    result = dgtf.train(recipe, target="red,twin", out=out)
    red, twin = result["domains"]["red"], result["domains"]["twin"]
    assert (red["images"], red["overlap"], twin["images"], twin["overlap"], twin["accuracy"]) == (36, 3, 0, 36, None)
    assert (result["target_overlap"], result["target_accuracy"]) == (39, red["accuracy"])
    assert (kinds(result)[0], len(Run(out).rows("target"))) == ("overlap", 36)
    for page in (card_of(out), report_of(out)):
        assert "39 of 75 images, in red, twin, are ones that the model was trained or validated on" in page
    moved = data.rename(tmp_path / "moved")
    assert dgtf.train(recipe, data=moved, target="red,twin", out=out, resume=True) == result


@pytest.mark.slow
def test_copies_between_training_and_validation_are_left_out_and_recorded(tmp_path):
    data = write_domains(tmp_path / "data", per_class=4)
    shutil.copy(data / "blue/bär/0.png", data / "grey/bär/copy.png")
    (data / "grey/bär/empty.png").touch()
    recipe = tiny_recipe(data, {"data.skip_broken": True, "data.validation_domain": "grey"})
    result, split = dgtf.train(recipe, out=tmp_path / "run"), Run(tmp_path / "run").split
    assert kinds(result)[:3] == ["unreadable", "copies_in_domains", "copies_in_splits"]
    assert [row[0] for row in split["validation_overlap"]] == ["grey/bär/copy.png"]
    assert (result["domains"]["grey"]["images"], len(result["val_unreadable"])) == (12, 1)
    assert str(tmp_path) not in card_of(tmp_path / "run")


@pytest.mark.slow
def test_a_patient_who_trains_is_left_out_of_other_domains_scores_unless_all_are(tmp_path):
    data, lines = write_domains(tmp_path / "data", per_class=4), ["path,label,domain,group"]
    for path in sorted(data.glob("*/*/*")):
        domain, label = path.parts[-3:-1]
        is_shared = domain in ("blue", "green") or path.stem == "0"
        lines.append(f"{path},{label},{domain},{'' if is_shared else domain}{label}{path.stem}")
    (tmp_path / "all.csv").write_text("\n".join(lines), "utf-8")
    recipe = tiny_recipe(tmp_path / "all.csv", {"data.validation_domain": "grey"})
    result = dgtf.train(recipe, target="red,green", out=tmp_path / "run")
    assert {name: scores["images"] for name, scores in result["domains"].items()} == {"grey": 9, "red": 9, "green": 12}
    assert "leave out 3 images of them. 12 images are a whole domain" in card_of(tmp_path / "run")


@pytest.mark.parametrize("model", ["", "classifier.keras", "savedmodel/1"])
def test_evaluate_says_which_images_the_model_has_seen(finished_run, domains, tmp_path, caplog, model):
    for name in ("blue", "red"):
        shutil.copytree(domains / name, tmp_path / f"new_{name}")
    result = dgtf.evaluate(finished_run / model, tmp_path)
    assert (result["images"], result["overlap"], kinds(result)) == (36, 36, ["overlap"])
    assert result["unseen"]["accuracy"] == result["domains"]["new_red"]["accuracy"]
    assert "36 of 72 images, in new_blue, are ones that the model was trained" in caplog.text


def test_evaluate_does_not_claim_to_know_what_a_lone_model_has_seen(finished_run, domains):
    assert dgtf.evaluate(finished_run, domains, target="red")["findings"] == []
    result = dgtf.evaluate(Run(finished_run).load_classifier(), domains / "blue")
    assert (result["overlap"], kinds(result)) == (None, ["overlap_unchecked"])


@pytest.mark.parametrize("words", ["data check", "train", "sweep", "tune"])
def test_a_site_with_its_own_names_for_the_classes_is_named_before_any_training(tmp_path, capsys, words):
    for site, names in {
        "north": "tumour normal",
        "west": "tumour normal",
        "east": "tumour normal",
        "south": "TUM NORM",
    }.items():
        for place in (f"{site}/{name}/{number}.png" for name in names.split() for number in range(2)):
            write_image(tmp_path / "data" / place)
    if words == "data check":
        assert command("data", "check", tmp_path / "data", "--out", tmp_path / "sheet.png") == 1
    else:
        options = [
            "--recipe",
            "digits4_erm",
            "--target",
            "west",
            "--data",
            tmp_path / "data",
            "--out",
            tmp_path / "out",
        ]
        assert command(words, *options) == 2
    said = "".join(capsys.readouterr())
    assert "south has NORM, TUM, where the others have normal, tumour" in said
    assert "description file" in said
    assert not (tmp_path / "out").exists()


def index_of(**sites):
    rows = (Row(f"{site}/{name}/{n}", name, site) for site, names in sites.items() for name in names for n in range(2))
    return Index.from_rows(Path(), rows)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (index_of(a="xy", b="xy", c="xY"), [("class_spelling", False)]),
        (index_of(a="xy", b="xy", c="xz"), [("class_names", False), ("missing_classes", False)]),
        (index_of(a="x", b="y", c="xy"), [("missing_classes", False)]),
        (index_of(a="stuvw", b="stuvw", c="yz"), [("class_names", False), ("missing_classes", False)]),
        (index_of(a="xy", b="xy", c="pq", d="pq"), [("class_names", True)]),
    ],
)
def test_only_a_whole_vocabulary_of_its_own_stops_training(index, expected):
    assert [(finding.kind, finding.stops_training) for finding in name_findings(index)] == expected


def test_the_targets_names_stay_sealed_and_a_run_that_has_begun_goes_on():
    index, recipe = index_of(a="xy", b="xy", c="pq"), Recipe()
    assert make_plan(recipe.settled(data={"target": "c"}), index).findings == []
    assert [finding.kind for finding in make_plan(recipe, index, earlier=recipe).findings] == ["class_names"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: write_image(data / "blue/bär/0.png"), "changed.*blue/bär/0.png"),
        (lambda data: write_image(data / "red/bär/0.png"), "changed.*red/bär/0.png"),
        (lambda data: write_image(data / "red/bär/new.png"), "added: red/bär/new.png"),
        (lambda data: (data / "grey/bär/1.jpg").unlink(), "removed: grey/bär/1.jpg"),
    ],
)
def test_a_finished_run_is_not_the_result_for_other_images(finished_run, domains, tmp_path, change, message):
    options = {"recipe": finished_run / "recipe.toml", "data": shutil.copytree(domains, tmp_path / "data")}
    assert dgtf.train(**options, out=finished_run, resume=True) == Run(finished_run).result
    change(options["data"])
    with pytest.raises(dgtf.InputError, match=f"(?s)finished with.*{message}"):
        dgtf.train(**options, out=finished_run, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("study", [dgtf.sweep, dgtf.tune])
def test_a_study_does_not_go_on_with_other_images(tmp_path, monkeypatch, capsys, study):
    launched = []

    def launch(recipe_file, out, flags, imports):
        launched.append(out)
        return command("train", "--recipe", recipe_file, "--out", out, "--resume", *flags)

    for module in ("launching", "sweep", "tuning"):
        monkeypatch.setattr(f"dgtf.experiments.{module}.launch", launch)
    recipe = tiny_recipe(write_domains(tmp_path / "data", per_class=4), {"tune.objective": "validation"})
    options = {"out": tmp_path / "out", **({"trials": 1} if study is dgtf.tune else {"targets": "red", "seeds": [0]})}
    assert study(recipe, **options) == study(recipe, **options)
    assert len(launched) == 1
    write_image(tmp_path / "data/blue/bär/0.png")
    with pytest.raises(dgtf.InputError, match="may not hold for these images"):
        study(recipe, **options)
    assert "blue/bär/0.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("classes", "images", "history", "target", "expected"),
    [
        (10, 2000, [0.11], 0.5, ["chance"]),
        (10, 2000, [0.3, 0.6], 0.11, ["target_chance"]),
        (10, 2000, [0.9, 0.4], 0.4, ["diverged"]),
        (10, 2000, [0.9, 0.8], 0.2, []),
        (2, 2000, [0.6], None, []),
        (2, 20, [0.6], None, ["chance"]),
        (2, 2, [1.0], 1.0, []),
    ],
)
def test_chance_and_divergence_are_judged_against_the_noise_of_the_sample(classes, images, history, target, expected):
    assert [each.kind for each in findings_after(classes, images, history, target)] == expected


@pytest.mark.parametrize(("validation", "remedy"), [(0.25, "train longer"), (0.9, "Check the target's labels")])
def test_a_target_at_chance_is_blamed_only_if_the_sources_were_learned(validation, remedy):
    (finding,) = findings_after(7, 2000, [validation], 1 / 7)
    assert remedy in finding.summary


def findings_after(classes, images, history, target):
    names = list(map(str, range(classes)))
    scores = {"images": images, "recall": dict.fromkeys(names, 0.0)}
    result = {"metric": "accuracy", "classes": names, "target_balanced_accuracy": target}
    result |= {"val_accuracy": history[-1], "val_balanced_accuracy": history[-1]}
    result["domains"] = {role: {"role": role, **scores} for role in ("validation", "target")}
    return learning_findings(result, [{"val_accuracy": value} for value in history])


@pytest.mark.slow
def test_a_run_at_chance_says_so_everywhere_and_is_not_offered_for_shipping(domains, tmp_path, capsys):
    run, warning = tmp_path / "run", "Validation is at chance"
    assert kinds(dgtf.train(tiny_recipe(domains, {"train.optimizer.learning_rate": 1e-9}), out=run)) == ["chance"]
    assert warning in card_of(run).splitlines()[2]
    page = report_of(run)
    assert (f'class="answer">{warning}' in page, "for shipping" in page) == (True, False)
    for arguments in (
        ["train", "--recipe", run / "recipe.toml", "--out", run, "--resume"],
        ["export", run, "--out", tmp_path / "export"],
        ["predict", run / "savedmodel", domains / "red/bär/0.png"],
        ["evaluate", run, "--data", domains / "red"],
    ):
        assert command(*arguments) == 0
        assert capsys.readouterr().err.count(warning) == 1, arguments[0]
