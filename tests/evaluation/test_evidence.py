import shutil

import keras
import numpy as np
import pytest
from keras import layers

import dgtf
from dgtf.evaluation.archives import read_arrays
from dgtf.evaluation.outputs import LOOKS, Observer
from dgtf.evaluation.reference import Reference
from dgtf.evaluation.shift import distance_and_limit
from dgtf.evaluation.stored import run_evidence, run_reference
from dgtf.networks.tokens import Tokens
from dgtf.runs import Run
from tests.helpers import tiny_model, tiny_recipe

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)


@pytest.fixture
def older_run(finished_run, tmp_path):
    return Run(shutil.copytree(finished_run, tmp_path / "older", ignore=shutil.ignore_patterns("*.npz")))


def stack(*middle):
    return keras.Sequential([keras.Input((12, 12, 3)), layers.Rescaling(1 / 255), *middle, layers.Dense(3)])


@pytest.mark.parametrize(
    ("build", "cuts"),
    [
        (tiny_model, ["early", "late"]),
        (tiny_model, []),
        (lambda: keras.Sequential([keras.Input((12, 12, 3)), tiny_model()]), []),
        (lambda: stack(layers.Conv2D(5, 4, 4), Tokens(name="cut"), layers.GlobalAveragePooling1D()), ["cut"]),
        (lambda: stack(layers.Flatten(), layers.Dense(5, name="cut")), ["cut"]),
    ],
    ids=["maps", "no cuts", "nested", "tokens", "vectors"],
)
def test_one_pass_gives_the_logits_the_last_layers_input_and_the_first_stages_moments(build, cuts):
    model = build()
    classifier = dgtf.Classifier.from_model(model, cuts)
    outputs = Observer(classifier).of_pixels(PIXELS)
    kernel, bias = model.get_weights()[-2:]
    np.testing.assert_allclose(outputs.logits, classifier(PIXELS), atol=1e-5)
    np.testing.assert_allclose(outputs.embedding @ kernel + bias, outputs.logits, atol=1e-5)
    first = np.asarray(classifier.up_to(cuts[0], PIXELS)) if cuts else np.zeros((3, 0))
    first = first.reshape(3, np.prod(first.shape[1:-1], dtype=int), first.shape[-1])
    np.testing.assert_allclose(outputs.style, np.hstack([first.mean(axis=1), first.std(axis=1)]), atol=1e-5)


def test_the_looks_of_orange_and_black_stripes():
    stripes = np.zeros((1, 12, 12, 3), np.uint8)
    stripes[:, ::2] = (200, 100, 0)
    (looks,) = Observer(dgtf.Classifier.from_model(tiny_model())).of_pixels(stripes).looks
    assert dict(zip(LOOKS, looks, strict=True)) == pytest.approx(
        dict(zip(LOOKS, [50, 50, 100, 100, 0, 100 / np.sqrt(2)], strict=True))
    )


def test_a_run_stores_the_outputs_that_its_scores_came_from(finished_run):
    run = Run(finished_run)
    evidence = run_evidence(run)
    for role, prefix in (("validation", "val"), ("target", "target")):
        assert getattr(evidence, role).rows.paths.tolist() == [row[0] for row in run.split[role]]
        assert getattr(evidence, role).correct.mean() == run.result[f"{prefix}_accuracy"]
    assert evidence.target.familiarity.max() < 0.05 < np.median(evidence.validation.familiarity)
    assert evidence.shifts()["red"].shifted
    coverage, accuracy = evidence.target.coverage()["confidence"]
    assert (coverage[-1], accuracy[-1]) == (1, run.result["target_accuracy"])


@pytest.mark.slow
def test_sources_stay_familiar_when_another_domain_validates(domains, tmp_path, monkeypatch):
    titles, observe = [], Observer.__call__
    monkeypatch.setattr(Observer, "__call__", lambda *given: titles.extend(given[2:]) or observe(*given))
    dgtf.train(tiny_recipe(domains, {"data.validation_domain": "grey", "train.validations": 1}), out=tmp_path)
    assert run_reference(Run(tmp_path)).domains.tolist() == ["blue", "green", "grey"]
    assert not dgtf.shift(tmp_path, domains / "blue").shifted
    assert titles == [
        "Validating",
        "Sampling the sources",
        "Testing",
    ]  # Training's last validation serves the record too.


def test_an_older_run_works_them_out_once_and_is_not_written_to(finished_run, older_run, monkeypatch):
    stored, worked_out = run_evidence(Run(finished_run)), run_evidence(older_run)
    np.testing.assert_allclose(worked_out.target.probabilities, stored.target.probabilities, atol=1e-5)
    np.testing.assert_allclose(worked_out.validation.familiarity, stored.validation.familiarity, atol=1e-3)
    assert not list(older_run.path.glob("*.npz"))
    monkeypatch.delattr(Run, "load_classifier")
    assert len(run_evidence(older_run).target) == len(stored.target)


def test_a_reference_of_format_1_gains_its_embeddings_from_the_stored_outputs(finished_run, older_run, monkeypatch):
    shutil.copy(Run(finished_run).outputs_file, older_run.outputs_file)
    with np.load(Run(finished_run).reference_file) as now:
        then = {name: now[name] for name in now if not name.startswith("embeddings")} | {"format": 1, "threshold": 0.0}
    np.savez(older_run.reference_file, **then)
    monkeypatch.delattr(Run, "load_classifier")
    np.testing.assert_allclose(
        run_reference(older_run).embeddings.means, run_reference(Run(finished_run)).embeddings.means
    )
    alone, outputs = read_arrays(older_run.reference_file, Reference), run_evidence(older_run).target.outputs
    assert np.greater(*distance_and_limit(alone, outputs))  # As an export has it.


def test_an_older_run_whose_images_are_gone_asks_for_them(older_run, tmp_path):
    with pytest.raises(dgtf.InputError, match="no longer in .*--data PATH"):
        run_reference(older_run, tmp_path / "elsewhere")


def test_missing_images_are_left_out_only_while_they_are_missing(older_run, domains, tmp_path):
    moved = shutil.copytree(domains, tmp_path / "moved", ignore=shutil.ignore_patterns("red"))
    assert len(run_evidence(older_run, moved).target) == 0
    shutil.copytree(domains / "red", moved / "red")
    assert len(run_evidence(older_run, moved).target) == 36


def test_a_cut_pickled_or_newer_file_gets_one_message(finished_run, older_run):
    path = older_run.reference_file
    path.write_bytes(Run(finished_run).reference_file.read_bytes()[:999])
    with pytest.raises(dgtf.InputError, match="damaged.*delete it"):
        run_reference(older_run)
    np.savez(path, format=np.array(1, object))
    with pytest.raises(dgtf.InputError, match="damaged.*allow_pickle"):
        run_reference(older_run)
    np.savez(path, format=3)
    with pytest.raises(dgtf.InputError, match="Upgrade dgtf"):
        run_reference(older_run)
