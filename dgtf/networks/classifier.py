"""The one model that is evaluated and exported."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from dgtf.errors import InputError, suggest
from dgtf.keras_internals import all_layers, has_own_trainable_weights
from dgtf.networks import backbone_part, batch_norm, pooling, tokens, transformer, winograd  # noqa: F401 (saved layers)
from dgtf.networks.staging import cut_into_stages
from dgtf.settings.scale import ANY_DEPTH, Scale


@keras.saving.register_keras_serializable("dgtf")
class Classifier(keras.Model):
    """RGB in 0..255 in, logits out, through named stages that methods can reach between.

    Example:
        classifier = dgtf.Classifier.from_model(model, cuts=["block2_out"], class_names=["cat", "dog"])
        features = classifier.up_to("block2_out", images)
        logits = classifier.after("block2_out", features)

    Args:
        stages: Functional or sequential models to call in turn. Their names are the stages' names.
        image_size: Height and width.
        class_names: In label order. By default, the labels' numbers.
        resize: How other sizes are brought to `image_size`: "stretch", "pad" or "crop".
        temperature: `probabilities` divides the logits by it. Training fits it on validation images.

    Attributes:
        scale: How files of more than 8 bits are brought to 0..255 for it. Training finds it in the sources.
    """

    def __init__(
        self,
        stages: Sequence[keras.Layer],
        *,
        image_size: Sequence[int],
        class_names: Sequence[str] | None = None,
        resize: str = "stretch",
        temperature: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=keras.config.floatx())
        if resize not in ("stretch", "pad", "crop"):
            raise InputError(f"Unknown resize '{resize}'. {suggest(resize, ['stretch', 'pad', 'crop'])}")
        self.stages = list(stages)
        self.resize, self.temperature, self.scale = resize, temperature, ANY_DEPTH
        self._height, self._width = map(int, image_size)
        features = keras.Input((*self.image_size, 3))
        shapes = []
        for stage in self.stages:
            features = stage(features)
            shapes.append(features.shape[1:])
        *self._feature_shapes, logit_shape = shapes
        if len(logit_shape) != 1 or logit_shape[0] < 2:
            raise InputError(f"The model gives {logit_shape} per image. It must give one logit per class.")
        self._class_names = [str(name) for name in (range(*logit_shape) if class_names is None else class_names)]
        if len(self._class_names) != logit_shape[0]:
            raise InputError(f"The model has {logit_shape[0]} logits but {len(self._class_names)} class names.")
        self.built = True

    @classmethod
    def from_model(
        cls,
        model: keras.Model,
        cuts: Sequence[str] = (),
        *,
        class_names: Sequence[str] | None = None,
        image_size: Sequence[int] | None = None,
        resize: str = "stretch",
    ) -> Self:
        """Stages a functional or sequential model, and shares its weights.

        Each of `cuts` names a layer whose output ends a stage, which takes that name.
        `image_size` is needed only if the model's input leaves it open.
        """
        stages = cut_into_stages(model, {name: name for name in cuts})
        *size, channels = model.inputs[0].shape[1:]
        if len(size) != 2 or channels != 3:
            raise InputError(f"The model takes {model.inputs[0].shape}. It must take (batch, height, width, 3).")
        if image_size is None and None in size:
            raise InputError("The model takes images of any size: pass image_size=(height, width).")
        classifier = cls(stages, image_size=image_size or size, class_names=class_names, resize=resize)
        scores = np.asarray(classifier(np.random.default_rng(0).uniform(0, 255, (2, *classifier.image_size, 3))))
        if (scores > -1e-9).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-2):
            raise InputError("The model ends in a softmax. Remove it: dgtf needs logits.")
        return classifier

    @property
    def class_names(self) -> list[str]:
        """In label order."""
        return list(self._class_names)

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width."""
        return self._height, self._width

    @property
    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        """What each stage but the last gives for one image, in order."""
        return {stage.name: tuple(shape) for stage, shape in zip(self.stages, self._feature_shapes, strict=False)}

    @property
    def stage_policy(self) -> keras.DTypePolicy:
        """The mixed-precision policy of the layers inside, if any has one."""
        policies = (layer.dtype_policy for layer in all_layers(self) if has_own_trainable_weights(layer))
        return next((policy for policy in policies if policy.name.startswith("mixed")), self.dtype_policy)

    def stages_up_to(self, stage: str) -> list[keras.Layer]:
        names = list(self.feature_shapes)
        if stage not in names:
            raise InputError(f"The classifier has no stage '{stage}'. {suggest(stage, names)}")
        return self.stages[: names.index(stage) + 1]

    def frozen_copy_up_to(self, stage: str) -> keras.Model:
        """A model that computes `up_to(stage)` with the weights as they are now, for ever."""
        originals = self.stages_up_to(stage)
        model = keras.Sequential([keras.Input((*self.image_size, 3)), *map(_copy, originals)], name="frozen_copy")
        model.trainable = False
        return model

    def up_to(self, stage: str, images: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        """The output of `stage`."""
        return _chain(self.stages_up_to(stage), tf.cast(images, self.dtype), training, {})

    def after(self, stage: str, features: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        """The logits, from the output of `stage`."""
        later = self.stages[len(self.stages_up_to(stage)) :]
        return tf.cast(_chain(later, features, training, {}), self.dtype)

    def through(
        self, hooks: Mapping[str, Callable[[tf.Tensor], tf.Tensor]], images: tf.Tensor, *, training: bool = False
    ) -> tf.Tensor:
        """The logits, with the output of each stage in `hooks` passed through its function."""
        return tf.cast(_chain(self.stages, tf.cast(images, self.dtype), training, hooks), self.dtype)

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.through({}, images, training=training)

    def probabilities(self, images: tf.Tensor) -> tf.Tensor:
        """The softmax of the logits over the temperature, as exports give it."""
        return tf.nn.softmax(self(images) / self.temperature)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "stages": [keras.saving.serialize_keras_object(stage) for stage in self.stages],
            "image_size": list(self.image_size),
            "class_names": self.class_names,
            "resize": self.resize,
            "temperature": self.temperature,
            "scale": self.scale.to_json(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        stages = [keras.saving.deserialize_keras_object(stage) for stage in config["stages"]]
        arguments = {**config, "stages": stages}
        scale = Scale.stored(arguments.pop("scale", None))
        classifier = cls(**arguments)
        classifier.scale = scale
        return classifier


def is_transformer(classifier: Classifier) -> bool:
    """Whether any stage gives tokens."""
    return any(len(shape) == 2 for shape in classifier.feature_shapes.values())


def _chain(
    stages: Sequence[keras.Layer],
    features: tf.Tensor,
    training: bool,
    hooks: Mapping[str, Callable[[tf.Tensor], tf.Tensor]],
) -> tf.Tensor:
    for stage in stages:
        features = stage(features, training=training)
        if stage.name in hooks:
            features = hooks[stage.name](features)
    return features


def _copy(stage: keras.Layer) -> keras.Layer:
    """With weights of its own. Layers without any, such as a `Lambda`, need no config and are shared."""

    def rebuilt(layer: keras.Layer) -> keras.Layer:
        return type(layer).from_config(layer.get_config()) if layer.weights else layer

    copy = keras.models.clone_model(stage, clone_function=rebuilt, recursive=True)
    copy.set_weights(stage.get_weights())
    return copy
