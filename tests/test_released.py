"""Files that an earlier release wrote, with what its networks answered. They are never written again."""

from pathlib import Path

import numpy as np

from dgtf.data.opening import open_data
from dgtf.data.protocol import select_sources
from dgtf.recipe.loading import load_recipe
from dgtf.runs import Run
from dgtf.training.trainer import Trainer

RUN = Run(Path(__file__).parent / "released" / "format1")


def test_a_released_runs_models_and_checkpoint_answer_as_they_did(domains):
    recipe = load_recipe(RUN.recipe_file)
    trainer = Trainer(recipe, select_sources(open_data(str(domains)), recipe.data))
    trainer.restore(RUN.checkpoints)
    assert trainer.step == RUN.result["steps"] == RUN.history[-1]["step"] == 2
    with np.load(RUN.path / "outputs.npz") as then:
        images = then["images"]
        np.testing.assert_allclose(RUN.load_classifier()(images), then["logits"], atol=1e-5)
        for method in (RUN.load_method(), trainer.method):
            np.testing.assert_allclose(method(images), then["logits"], atol=1e-5)
            np.testing.assert_allclose(method.augmenter(images), then["augmented"], atol=0.02)
            np.testing.assert_allclose(method.base.swap_styles(images, images[::-1]), then["swapped"], atol=0.02)
