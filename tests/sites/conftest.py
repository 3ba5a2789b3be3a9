import keras
import pytest

import dgtf
from dgtf.networks.backbones import BACKBONES
from dgtf.settings.models import MODEL_SETTINGS
from tests.helpers import tiny_model, tiny_recipe
from tests.sites.making import negative, write_site


@pytest.fixture(scope="session")
def negatives(tmp_path_factory):
    """A site at which the model is wrong, and which a last layer can learn. Read it only."""
    return write_site(tmp_path_factory.mktemp("sites") / "negatives", negative)


@pytest.fixture(scope="session")
def batch_norm_run(tmp_path_factory, domains):
    @dgtf.register_backbone("normalised")
    def normalised(settings, *, image_size, class_names):
        return dgtf.Classifier.from_model(tiny_model(image_size), ["early", "late"], class_names=class_names)

    out = tmp_path_factory.mktemp("runs") / "normalised"
    keras.utils.set_random_seed(0)
    dgtf.train(tiny_recipe(domains, {"model.backbone": "normalised", "train.steps": 80}), out=out)
    del BACKBONES["normalised"], MODEL_SETTINGS["normalised"]
    return out
