import keras
import pytest

import dgtf
from dgtf.networks.backbones import BACKBONES
from dgtf.settings.models import MODEL_SETTINGS


def test_a_builtin_name_cannot_be_taken():
    with pytest.raises(dgtf.InputError, match="'erm' is taken"):
        dgtf.register_method("erm")(type("Mine", (dgtf.Method,), {"__module__": __name__}))


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_a_backbone_that_could_not_be_saved_is_refused_before_training():
    @dgtf.register_backbone("unsafe")
    def unsafe(settings, *, image_size, class_names):
        layers = [keras.Input((*image_size, 3)), keras.layers.Lambda(lambda x: x[:, 0, 0, :2])]
        return dgtf.Classifier.from_model(keras.Sequential(layers), class_names=class_names)

    with pytest.raises(dgtf.InputError, match="Replace any Lambda"):
        BACKBONES.pop("unsafe")(MODEL_SETTINGS.pop("unsafe")(), image_size=(8, 8), class_names=["a", "b"])
