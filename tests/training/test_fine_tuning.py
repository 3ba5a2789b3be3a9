import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from scipy.special import softmax

import dgtf
from dgtf.networks.backbones import BACKBONES
from dgtf.training.building.frozen import ERMOnFeatures, is_worth_storing
from dgtf.training.building.probing import fit_last_layer, last_layer
from tests.helpers import TINY_VDN, flat, tiny_model, tiny_recipe
from tests.training.test_runs import trainer_for

FROZEN = {"train.freeze": "block2", "train.steps": 12, "train.probe_images": 24, "train.optimizer.name": "sgd"}


def test_stored_features_train_as_recomputed_ones_do_and_a_full_disk_only_costs_time(domains, monkeypatch, caplog):
    stored = trainer_for(domains, FROZEN)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    recomputed = trainer_for(domains, FROZEN)
    assert [isinstance(each.method, ERMOnFeatures) for each in (stored, recomputed)] == [True, False]
    assert "each step computes its own" in caplog.text
    stages = stored.method.classifier.stages
    start = [flat(stage.weights) for stage in stages]
    stored.fit()
    recomputed.fit()
    unchanged = [np.array_equal(flat(stage.weights), before) for stage, before in zip(stages, start, strict=True)]
    assert unchanged == [True, True, False, False, False]
    np.testing.assert_allclose(flat(stored.method.weights), flat(recomputed.method.weights), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(
        stored._evaluate(stored._validation_inputs), recomputed.validation_outputs.logits, atol=1e-3
    )


@pytest.mark.parametrize("change", [{"data.flip": True}, {"method.name": "cutout"}, {"train.steps": 2}])
def test_features_are_not_stored_if_they_would_differ_or_be_used_once(domains, change):
    assert not isinstance(trainer_for(domains, FROZEN | change).method, ERMOnFeatures)


def test_a_probe_labels_well_before_fine_tuning_has_moved_anything(domains):
    still = {"train.steps": 1, "train.optimizer.learning_rate": 1e-9}
    probed, unprobed = trainer_for(domains, {**still, "train.probe_images": 60}), trainer_for(domains, still)
    probed.fit()
    assert probed.validate() > 0.9 > 0.6 > unprobed.validate()


def test_a_probe_is_fitted_under_the_batch_norm_that_fine_tuning_will_use(domains, monkeypatch):
    def with_batch_norm(settings, *, image_size, class_names):
        return dgtf.Classifier.from_model(tiny_model(image_size), ["early", "late"], class_names=class_names)

    monkeypatch.setitem(BACKBONES, "convnet", with_batch_norm)
    trainer = trainer_for(domains, {"train.probe_images": 72, "train.batch_size": 36})
    trainer._probe(*last_layer(trainer.method.classifier))
    images, classifier = trainer.train.images.read(np.arange(len(trainer.train))), trainer.method.classifier
    probed = classifier(images).numpy()
    assert np.linalg.norm(classifier(images, training=True) - probed) < 0.15 * np.linalg.norm(probed)


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2]])
def test_the_probe_is_the_optimum_of_a_penalised_cross_entropy_at_any_scale(present):
    random = np.random.default_rng(0)
    labels = random.choice(present, 90)
    features = random.normal(size=(90, 5)) + np.eye(5)[labels]
    layer, logits = keras.layers.Dense(3), []
    layer.build(features.shape)
    for scaled in (100 * features + 7, features):
        fit_last_layer(layer, scaled, labels)
        logits.append(layer(scaled).numpy())
    np.testing.assert_allclose(*logits, atol=1e-3)
    errors = softmax(logits[1][:, present], axis=1) - (labels[:, None] == present)
    penalty = features.var(axis=0).sum() / 10 * (2 if len(present) == 2 else 1)
    slope = features.T @ errors + penalty * layer.kernel.numpy()[:, present]
    np.testing.assert_allclose(slope, 0, atol=0.05)


@pytest.mark.parametrize(("method", "stage"), [("coral", "block4"), ("vdn", "block1")])
def test_a_loss_that_reaches_only_frozen_stages_is_pointed_out(domains, method, stage):
    with pytest.warns(RuntimeWarning, match=f"up to '{stage}', and they are all frozen"):
        trainer_for(
            domains, {"train.freeze": stage, "method": {"name": method, **(TINY_VDN if method == "vdn" else {})}}
        )


def test_features_are_not_stored_behind_dropout(domains):
    images = keras.Input((8, 8, 3))
    dropped = keras.layers.Dropout(0.5, name="block2")(keras.layers.Flatten(name="block1")(images))
    classifier = dgtf.Classifier.from_model(keras.Model(images, keras.layers.Dense(3)(dropped)), ["block1", "block2"])
    recipes = (tiny_recipe(domains, {"train.freeze": stage}) for stage in ("block1", "block2"))
    assert [is_worth_storing(recipe, classifier, 10) for recipe in recipes] == [True, False]


def test_mistakes_are_refused_before_training(domains):
    with pytest.raises(dgtf.InputError, match="train.freeze.*Did you mean 'block2'"):
        trainer_for(domains, {"train.freeze": "Block2"})
    model = tiny_model()
    scaled = keras.Model(model.input, keras.layers.Rescaling(2.0)(model.output))
    with pytest.raises(dgtf.InputError, match="plain Dense"):
        last_layer(dgtf.Classifier.from_model(scaled))
