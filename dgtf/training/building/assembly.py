"""From a recipe to a compiled method."""

import logging
from typing import Any

import keras

from dgtf.errors import InputError, suggest
from dgtf.methods.catalogue import method_named
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.classifier import Classifier
from dgtf.networks.precision import dtype_policy
from dgtf.recipe.schema import Recipe
from dgtf.settings.base import MethodSettings
from dgtf.settings.models import PRETRAINED
from dgtf.stepping.method import Method
from dgtf.training.building import augmentation
from dgtf.training.building.frozen import ERMOnFeatures, is_worth_storing
from dgtf.training.building.optimizers import make_optimizer
from dgtf.training.hardware import devices

log = logging.getLogger(__name__)


def assemble(recipe: Recipe, classes: list[str], num_domains: int, replicas: int = 1, images: int = 0) -> Method:
    """`recipe.train.steps` must be resolved. Call it in the strategy's scope.

    Told how many `images` there are, it may give a method that trains on stored features.
    """
    data, train = recipe.data, recipe.train
    keras.utils.set_random_seed(train.seed)
    with dtype_policy(devices.choose_precision(train.precision)):
        classifier = BACKBONES[recipe.model.backbone](recipe.model, image_size=data.image_size, class_names=classes)
    classifier.resize = data.resize
    _warn_of_random_weights(recipe)
    _freeze(classifier, next(reversed(classifier.feature_shapes), "") if train.probe_only else train.freeze)

    geometry, appearance = augmentation.geometry(data), augmentation.appearance(data)
    shared = {"num_domains": num_domains, "seed": train.seed, "total_steps": train.steps}
    if images and not geometry + appearance and is_worth_storing(recipe, classifier, images):
        method: Method = ERMOnFeatures(classifier, train.freeze, **shared)
    else:
        method = _method(recipe.method, classifier, _chain(geometry), _chain(appearance), shared)

    auxiliary = {f"{role}_optimizer": settings for role, settings in train.auxiliary.items()}
    optimizers = {"optimizer": train.optimizer, **auxiliary}
    method.compile(
        **{key: make_optimizer(settings, method.step, train.steps) for key, settings in optimizers.items()},
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
        jit_compile=devices.choose_xla(train.xla) and replicas == 1,
        steps_per_execution=train.steps_per_execution,
    )
    return method


def _freeze(classifier: Classifier, last: str) -> None:
    if last and last not in classifier.feature_shapes:
        raise InputError(
            f"train.freeze: the backbone has no stage '{last}'. {suggest(last, classifier.feature_shapes)}"
        )
    for stage in classifier.stages_up_to(last) if last else ():
        stage.trainable = False


def _warn_of_random_weights(recipe: Recipe) -> None:
    if recipe.model.weights:
        return
    if recipe.model.backbone in PRETRAINED:
        log.warning("model.weights is empty, so %s starts from random weights.", recipe.model.backbone)
    if getattr(getattr(recipe.method, "base", recipe.method), "reconstruction", None) == "perceptual":
        log.warning("With no model.weights, VDN's perceptual network is random. Try method.reconstruction=pixels.")


def _method(
    settings: MethodSettings,
    classifier: Classifier,
    augment: keras.Layer | None,
    perturb: keras.Layer | None,
    shared: dict[str, Any],
) -> Method:
    values = dict(settings)
    method = method_named(values.pop("name"))
    if base := values.pop("base", None):
        return method(_method(base, classifier, None, perturb, shared), augment=augment, **shared, **values)
    return method(classifier, augment=augment, perturb=perturb, **shared, **values)


def _chain(layers: list[keras.Layer]) -> keras.Layer | None:
    return keras.layers.Pipeline(layers) if layers else None
