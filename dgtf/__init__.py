"""Domain generalization for Keras 3 and TensorFlow. Only the names in `__all__` are public."""

import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgtf.augment.appearance import AmplitudeMix, NegateChannels, RandomConvolution
    from dgtf.augment.geometry import RandomCrop, RandomFlip
    from dgtf.data.tfds_builders import register_tfds
    from dgtf.deploy.exporting import Export, export
    from dgtf.deploy.prediction import Prediction, evaluate, predict
    from dgtf.errors import InputError, RunError
    from dgtf.experiments.figures import Figures
    from dgtf.experiments.reporting import report
    from dgtf.methods.auglearn import AugLearn
    from dgtf.methods.base import Losses, Method
    from dgtf.methods.batch import Batch
    from dgtf.methods.coral import CORAL
    from dgtf.methods.cutmix import CutMix
    from dgtf.methods.cutout import Cutout
    from dgtf.methods.dropblock import DropBlock
    from dgtf.methods.erm import ERM
    from dgtf.methods.implicit import hypergradient
    from dgtf.methods.irm import IRM
    from dgtf.methods.mixstyle import MixStyle
    from dgtf.methods.mldg import MLDG
    from dgtf.methods.vdn import VDN
    from dgtf.networks.classifier import Classifier
    from dgtf.registry import register_backbone, register_method
    from dgtf.settings.base import MethodSettings
    from dgtf.settings.models import ModelSettings
    from dgtf.training.run import train

__version__ = "0.1.0"
__all__ = [
    "CORAL",
    "ERM",
    "IRM",
    "MLDG",
    "VDN",
    "AmplitudeMix",
    "AugLearn",
    "Batch",
    "Classifier",
    "CutMix",
    "Cutout",
    "DropBlock",
    "Export",
    "Figures",
    "InputError",
    "Losses",
    "Method",
    "MethodSettings",
    "MixStyle",
    "ModelSettings",
    "NegateChannels",
    "Prediction",
    "RandomConvolution",
    "RandomCrop",
    "RandomFlip",
    "RunError",
    "evaluate",
    "export",
    "hypergradient",
    "predict",
    "register_backbone",
    "register_method",
    "register_tfds",
    "report",
    "train",
]

# TensorFlow takes seconds to import, and `dgtf --help` must not wait for it: names load on first use.
_KERAS_CLASSES = {
    "AmplitudeMix": "augment.appearance",
    "NegateChannels": "augment.appearance",
    "RandomConvolution": "augment.appearance",
    "RandomCrop": "augment.geometry",
    "RandomFlip": "augment.geometry",
    "Classifier": "networks.classifier",
    "AugLearn": "methods.auglearn",
    "ERM": "methods.erm",
    "MixStyle": "methods.mixstyle",
    "VDN": "methods.vdn",
    "Cutout": "methods.cutout",
    "CutMix": "methods.cutmix",
    "DropBlock": "methods.dropblock",
    "MLDG": "methods.mldg",
    "IRM": "methods.irm",
    "CORAL": "methods.coral",
}
_HOMES = {
    **_KERAS_CLASSES,
    "Batch": "methods.batch",
    "InputError": "errors",
    "Losses": "methods.base",
    "Method": "methods.base",
    "RunError": "errors",
    "hypergradient": "methods.implicit",
    "train": "training.run",
    "register_tfds": "data.tfds_builders",
    "Figures": "experiments.figures",
    "report": "experiments.reporting",
    "Export": "deploy.exporting",
    "export": "deploy.exporting",
    "Prediction": "deploy.prediction",
    "predict": "deploy.prediction",
    "evaluate": "deploy.prediction",
    "register_method": "registry",
    "register_backbone": "registry",
    "MethodSettings": "settings.base",
    "ModelSettings": "settings.models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dgtf' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dgtf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


class _StandIn:
    """Keeps a class's place in Keras's registry until a saved model asks for it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        return __getattr__(self.name).from_config(config)


def _register(keras: Any) -> None:
    for name in _KERAS_CLASSES:
        keras.saving.get_custom_objects().setdefault(f"dgtf>{name}", _StandIn(name))


class _AwaitKeras:
    """Sets the import hook only once Keras is looked for: wrapt alone would double the time of `dgtf --help`."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "keras":
            return None
        import wrapt

        sys.meta_path.remove(self)
        wrapt.register_post_import_hook(_register, name)
        return importlib.util.find_spec(name)


os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on some AMD processors, at half the speed.
if "keras" in sys.modules:
    _register(sys.modules["keras"])
else:
    sys.meta_path.insert(0, _AwaitKeras())
