"""Each recipe file builds and takes a step, on small random images and from random weights."""

import numpy as np
import pytest

from dgtf.recipe import catalogue
from dgtf.recipe.loading import load_recipe
from dgtf.training.building.assembly import assemble
from tests.helpers import flat, random_batch, tensors


def shrunk(name):
    size = 28 if load_recipe(name).model.backbone == "dinov2" else 32
    small = {"data.image_size": size, "model.weights": "", "train.steps": 20, "train.precision": "float32"}
    if load_recipe(name).model.backbone == "keras_hub":  # It has no shape without a download.
        small["model.backbone"] = "convnet"
    return load_recipe(name, small)


def by_what_a_step_does():
    """Recipes that differ only in their data or their length share one test."""
    groups = {}
    for name in [
        *catalogue.files_in(),
        "digits4_vdn_auglearn",
        "custom_auglearn_f_direct",
        "pacs_vdn",
        "pacs_vdn_resnet50",
    ]:
        recipe = shrunk(name)
        data = recipe.data.model_dump(exclude={"dataset", "target", "validation_domain", "balance_classes"})
        train = recipe.train.model_dump(include={"optimizer", "auxiliary", "freeze"})
        groups.setdefault(repr((data, recipe.model, recipe.method, train)), []).append(name)
    return [pytest.param(names[0], id="+".join(names)) for names in groups.values()]


@pytest.mark.slow
@pytest.mark.parametrize("name", by_what_a_step_does())
def test_it_takes_a_step(name):
    recipe = shrunk(name)
    method = assemble(recipe, ["a", "b", "c"], 3)
    before = flat(method.classifier.trainable_weights)
    logs = method.train_step(tensors(random_batch(recipe.data.size_before_crop, 6)))
    assert np.isfinite(flat(logs.values())).all()
    assert 0 < np.abs(flat(method.classifier.trainable_weights) - before).max() < np.inf
