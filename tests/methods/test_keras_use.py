"""What a Keras user relies on, with their own model and data."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.methods.catalogue import method_named
from tests.helpers import TINY_VDN, dataset, flat, random_batch, tiny_classifier, tiny_model


def test_erm_steps_as_keras_does_with_the_users_loss_weights_and_regularizers():
    plain = tiny_model()
    plain.layers[-1].kernel.regularizer = keras.regularizers.L2(0.1)
    copy = keras.models.clone_model(plain)
    copy.layers[-1].kernel.regularizer = keras.regularizers.L2(0.1)
    copy.set_weights(plain.get_weights())
    inputs, labels = random_batch()
    labels, weights = np.eye(3)[labels], np.linspace(0, 2, 12)
    for model, x in ((plain, inputs["images"]), (dgtf.ERM(copy), inputs)):
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
        model.compile(keras.optimizers.SGD(0.1), loss)
        model.train_on_batch(x, labels, weights)
    np.testing.assert_allclose(flat(copy.weights), flat(plain.weights), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vdn", "auglearn"])
def test_ordinary_callbacks_validation_and_batches_of_unknown_size(name, tmp_path):
    classifier = tiny_classifier()
    vdn = dgtf.VDN(classifier, num_domains=3, **TINY_VDN)
    method = vdn if name == "vdn" else dgtf.AugLearn(classifier, num_domains=3, inner_steps=2)
    method.compile("adam", "sparse_categorical_crossentropy", ["accuracy"])
    data = dataset(steps=3).unbatch().batch(15)
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (epoch + 1)),
        keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    plain = data.map(lambda inputs, labels: (inputs["images"], labels))
    history = method.fit(data, validation_data=plain, epochs=2, callbacks=callbacks, verbose=0, shuffle=False).history
    assert {key for key in history if key.startswith("val_")} == {"val_loss", "val_accuracy"}
    assert history["learning_rate"] == pytest.approx([0.01, 0.005])
    assert method.loss.get_config()["from_logits"]
    best = keras.saving.load_model(tmp_path / "best.keras")
    assert best.evaluate(plain, verbose=0)[0] == pytest.approx(min(history["val_loss"]), rel=1e-4)
    assert len(method.evaluate(plain, verbose=0)) == 2


def test_mistakes_that_would_train_wrongly_are_refused():
    with pytest.raises(dgtf.InputError, match="from_logits=True"):
        dgtf.ERM(tiny_model()).compile(loss=keras.losses.SparseCategoricalCrossentropy())
    with pytest.raises(dgtf.InputError, match="Did you mean 'reg_weight'"):
        dgtf.VDN(tiny_classifier(), num_domains=3, reg_wieght=1.0)
    with pytest.raises(dgtf.InputError, match="needs num_domains"):
        dgtf.VDN(tiny_classifier())
    with pytest.raises(dgtf.InputError, match="cuts="):
        dgtf.VDN(tiny_model(), num_domains=3)
    method = dgtf.CORAL(tiny_classifier(), num_domains=2)
    method.compile()
    with pytest.raises(dgtf.InputError, match="numbered 0 to 1"):
        method.fit(dataset())
    with pytest.raises(dgtf.InputError, match="bare triple"):
        method.fit(dataset().map(lambda x, y: (x["images"], y, x["domains"])))


def test_replicas_draw_different_noise(strategy):
    with strategy.scope():
        method = dgtf.ERM(tiny_classifier())

    def draw():
        with method.sandbox("losses"):
            return method.noise.uniform([4])

    first, second = strategy.experimental_local_results(tf.function(lambda: strategy.run(draw))())
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(first, draw())


class Doubling(keras.layers.Layer):
    def call(self, x):
        self.add_loss(tf.constant(100.0))
        return 2 * x


@pytest.mark.parametrize("name", ["vdn", "mldg", "auglearn"])
def test_a_users_own_layers_and_penalties_count_once_however_many_passes_a_method_makes(name):
    convolution = keras.layers.Conv2D(
        2, 3, name="cut", kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(1000 / 54)
    )
    first = [keras.Input((12, 12, 3)), keras.layers.Lambda(lambda x: x / 2550), convolution]
    model = keras.Sequential([*first, Doubling(), keras.layers.Flatten(), keras.layers.Dense(3)])
    classifier = dgtf.Classifier.from_model(model, ["cut"])
    settings = {**TINY_VDN, "reconstruction": "perceptual"} if name == "vdn" else {}
    method = method_named(name)(classifier, num_domains=3, **settings)
    method.compile(run_eagerly=True)
    assert method.train_on_batch(*random_batch(), return_dict=True)["loss"] == pytest.approx(1100, abs=20)
