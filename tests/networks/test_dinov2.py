import keras
import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.methods.catalogue import BUILT_IN, method_named
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.presets import imagenet_normalisation
from dgtf.networks.tokens import PatchDropout
from dgtf.networks.transformer import SelfAttention, TokenDense
from dgtf.runs import Run
from dgtf.settings.models import MODEL_SETTINGS
from dgtf.stepping.batch import Batch
from dgtf.stepping.implicit import second_derivative
from tests.helpers import flat, random_batch, tensors, tiny_recipe

SIZE = (28, 28)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    """A DINOv2 of two narrow blocks, in a folder as KerasHub saves one."""
    import keras_hub

    shapes = {"image_shape": (*SIZE, 3), "position_embedding_shape": (56, 56, 3)}
    backbone = keras_hub.models.DINOV2Backbone(14, 2, 8, 2, 16, **shapes)
    random = np.random.default_rng(0)
    for weight in backbone.weights:
        weight.assign(random.normal(0, 0.02 if len(weight.shape) == 4 else 0.4, weight.shape))
    folder = tmp_path_factory.mktemp("dinov2")
    backbone.save_to_preset(str(folder))
    return str(folder)


def build(preset, size=SIZE, backbone="dinov2", **settings):
    settings = MODEL_SETTINGS[backbone](backbone=backbone, weights=preset, **settings)
    return BACKBONES[backbone](settings, image_size=size, class_names="abc")


def test_its_features_are_keras_hubs_class_token(preset):
    import keras_hub

    classifier, images = build(preset), random_batch(SIZE)[0]["images"]
    assert classifier.feature_shapes == {"patches": (5, 8), "block1": (5, 8), "block2": (8,)}
    expected = keras_hub.models.Backbone.from_preset(preset)({"images": imagenet_normalisation()(images)})[:, 0]
    np.testing.assert_allclose(classifier.up_to("block2", images), expected, atol=1e-5)


def test_the_faster_layers_have_the_weights_and_gradients_of_keras_own():
    tokens = tf.random.normal([3, 5, 8])
    outcomes, weights = [], None
    for attention, dense in ((keras.layers.MultiHeadAttention, keras.layers.Dense), (SelfAttention, TokenDense)):
        inputs = keras.Input((None, 8))
        model = keras.Model(inputs, dense(6, "gelu")(attention(2, 4)(inputs[:, :2], inputs)))
        model.set_weights(weights := weights or [keras.random.normal(each.shape, stddev=0.5) for each in model.weights])
        with tf.GradientTape() as tape:
            outputs = model(tokens)
        outcomes.append(flat([outputs, *tape.gradient(outputs, model.weights)]))
    np.testing.assert_allclose(*outcomes, atol=1e-4)


def test_patch_dropout_keeps_the_class_token_and_each_images_own_choice_of_patches():
    tokens, layer = np.tile(np.arange(11.0)[:, None], (400, 1, 2)), PatchDropout(0.6)
    np.testing.assert_array_equal(layer(tokens), tokens)
    kept = layer(tokens, training=True).numpy()[..., 0].astype(int)
    assert {len(set(row)) for row in kept} == {kept.shape[1]} == {5}
    assert not kept[:, 0].any()
    np.testing.assert_allclose(np.bincount(kept.ravel())[1:] / 400, 0.4, atol=0.08)


def test_sizes_and_weights_that_do_not_suit_are_refused(preset):
    with pytest.raises(dgtf.InputError, match=r"image_size to \[28, 56\]"):
        build(preset, (32, 50))
    with pytest.raises(dgtf.InputError, match="not those of a resnet18"):
        build(preset, (56, 56), "resnet18")


def test_every_method_reaches_all_its_weights_or_says_why_not(preset):
    classifier, batch = build(preset, (28, 42), patch_dropout=0.3), Batch.unpack(tensors(random_batch((28, 42))))
    weights = [weight for weight in classifier.trainable_weights if not weight.path.endswith("key/bias")]
    for name, make in {name: method_named(name) for name in BUILT_IN}.items():
        if name in ("vdn", "dropblock", "rsc"):
            with pytest.raises(dgtf.InputError, match="stages give tokens.*MixStyle"):
                make(classifier, num_domains=3)
            continue
        method = make(classifier, num_domains=3)
        method.compile("sgd")
        with method.recording() as tape:
            loss = method.compute_losses(batch).total
        for gradient in tape.gradient(loss, [weight.value for weight in weights]):
            assert 0 < np.abs(gradient).max() < np.inf, name


def test_hessian_products_pass_through_attention(preset, float64):
    classifier, (inputs, labels) = build(preset), random_batch(SIZE)
    weights = classifier.trainable_weights
    start, random = [weight.numpy() for weight in weights], np.random.default_rng(0)
    direction = [tf.constant(random.normal(0, 0.1, weight.shape)) for weight in weights]

    def loss():
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, classifier(inputs["images"])))

    def gradient_at(distance):
        classifier.set_weights([value + distance * step for value, step in zip(start, direction, strict=True)])
        with tf.GradientTape() as tape:
            value = loss()
        return flat(tape.gradient(value, [weight.value for weight in weights]))

    product = flat(second_derivative(loss, weights)(direction, weights))
    expected = (gradient_at(1e-4) - gradient_at(-1e-4)) / 2e-4
    assert np.linalg.norm(product - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.slow
def test_a_partly_frozen_run_in_bfloat16_ships_in_both_formats(preset, domains, tmp_path):
    overrides = {
        "model": {"backbone": "dinov2", "weights": preset, "patch_dropout": 0.25},
        "data.image_size": 28,
        "data.flip": True,
    }
    overrides |= {"train.freeze": "block1", "train.probe_images": 48, "train.precision": "mixed_bfloat16"}
    result = dgtf.train(tiny_recipe(domains, {**overrides, "train.optimizer.learning_rate": 1e-3}), out=tmp_path)
    assert result["val_accuracy"] > 0.6
    trained, pretrained = Run(tmp_path).load_classifier(), build(preset)
    unchanged = [
        np.array_equal(flat(a.weights), flat(b.weights)) for a, b in zip(trained.stages, pretrained.stages, strict=True)
    ]
    assert unchanged == [True, True, False, False]
    assert dgtf.export(tmp_path, tmp_path / "lite", format="tflite").agreement == 1
    assert keras.saving.load_model(tmp_path / "classifier.keras").stage_policy.name == "float32"
    assert np.asarray(dgtf.Figures(tmp_path).embeddings()).std() > 0
