import keras
import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import tensorflow as tf
from keras import layers

import dgtf
from dgtf.augment.palette import painted
from dgtf.methods.auglearn.augmenter import Augmenter, NoisyConv
from dgtf.methods.auglearn.spectra import SpectralConv, dct, inverse_dct, whitening_gains
from dgtf.stepping.batch import Batch
from scripts.measure import planted_shift
from tests.helpers import TINY_VDN, dataset, flat, random_batch, tensors, tiny_classifier


def make(rate=0.1, **settings):
    keras.utils.set_random_seed(0)
    method = dgtf.AugLearn(tiny_classifier(), num_domains=3, **{"inner_steps": 1, **settings})
    method.compile(keras.optimizers.SGD(0.05), augmenter_optimizer=keras.optimizers.SGD(rate))
    return method


def episode(method):
    return method.split_episode(Batch.unpack(tensors(random_batch())))


@pytest.mark.parametrize("size", [(8, 8), (7, 13), (1, 3)])
@pytest.mark.parametrize("frequency", [False, True])
def test_the_augmenter_has_6651_parameters_and_keeps_any_size(size, frequency):
    augmenter = Augmenter(frequency=frequency)
    assert augmenter.count_params() == 6651
    assert augmenter(tf.zeros([2, *size, 3])).shape == (2, *size, 3)


def test_the_dct_is_scipys_and_inverts():
    images = np.random.default_rng(0).normal(size=(2, 7, 10, 3))
    np.testing.assert_allclose(dct(tf.constant(images)), scipy.fft.dctn(images, axes=(1, 2), norm="ortho"), atol=1e-12)
    np.testing.assert_allclose(inverse_dct(dct(tf.constant(images))), images, atol=1e-12)


@pytest.mark.parametrize("upsamples", [False, True])
def test_a_spectral_convolution_is_kerass_with_the_inverse_dct_of_its_weights(upsamples):
    layer, maps = SpectralConv(4, 5, upsamples=upsamples), np.random.default_rng(0).normal(size=(2, 6, 7, 4))
    layer.bias.assign(np.arange(5))
    kernel = scipy.fft.idctn(layer.spectrum.numpy(), axes=(0, 1, 2), norm="ortho")
    plain = layers.Conv2DTranspose(5, 3, 2, "same") if upsamples else layers.Conv2D(5, 3, 1, "same")
    plain.build(maps.shape)
    plain.set_weights([kernel.swapaxes(2, 3) if upsamples else kernel, layer.bias.numpy()])
    np.testing.assert_allclose(layer(maps), plain(maps), atol=1e-5)


def test_gradients_of_pure_noise_do_not_turn_a_filter_into_a_blur():
    """The share of its change that is the same in every tap is that of any one of the 27 directions."""
    random, layer, optimizer = np.random.default_rng(0), SpectralConv(3, 64), keras.optimizers.Adam(0.01)

    def taps():
        return layer(np.eye(27).reshape(27, 3, 3, 3))[:, 1, 1].numpy()

    start = taps()
    for _ in range(20):
        smooth = scipy.ndimage.gaussian_filter(random.normal(size=(1, 16, 16, 3)), (0, 2, 2, 2))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(smooth) * random.normal(size=(1, 16, 16, 64)))
        optimizer.apply([tape.gradient(loss, layer.spectrum.value)], [layer.spectrum])
    change = taps() - start
    assert np.mean(change.mean(axis=0) ** 2) / np.mean(change**2) == pytest.approx(1 / 27, abs=0.025)


def test_the_frequency_variant_runs_the_unet_on_the_spectrum():
    augmenter, images = Augmenter(frequency=True, spread=0), random_batch()[0]["images"]
    gains = whitening_gains(12, 12)
    spectrum = scipy.fft.dctn(images / 127.5 - 1, axes=(1, 2), norm="ortho") * gains
    drawn = scipy.fft.idctn(augmenter.unet(tf.constant(spectrum, tf.float32)) / gains, axes=(1, 2), norm="ortho")
    copies = painted(tf.constant(drawn, tf.float32), tf.roll(images / 127.5 - 1, 1, axis=0))
    np.testing.assert_allclose(augmenter(images), (images + 127.5 * (1 + copies)) / 2, atol=0.05)


def test_whitening_evens_out_a_natural_spectrum():
    natural = 1 / (1 + np.hypot(*np.ogrid[:8, :18]))
    np.testing.assert_allclose(natural[..., None] * whitening_gains(8, 18), 4 / np.sqrt(8 * 18))


def test_the_augmenter_can_neither_grow_its_contrast_nor_draw_a_checkerboard():
    augmenter, images = Augmenter(spread=0), random_batch()[0]["images"]
    augmenter.to_rgb.spectrum.assign(100 * augmenter.to_rgb.spectrum)
    drawn = augmenter(images).numpy()
    augmenter.to_rgb.spectrum.assign(100 * augmenter.to_rgb.spectrum)
    np.testing.assert_allclose(augmenter(images), drawn, atol=0.5)
    assert 0 <= drawn.min() < drawn.max() <= 255
    assert np.ptp(augmenter.unet(tf.ones([1, 40, 40, 3]))[0, 18:22, 18:22], axis=(0, 1)).max() < 0.01


def test_an_episode_holds_out_one_whole_domain_and_every_domain_has_its_turn():
    method, held_out = make(inner_steps=2), []
    for step in range(24):
        method.step.assign(step)
        sources, target = episode(method)
        (domain,) = set(target.domains.numpy())
        assert sorted(sources.domains.numpy()) == sorted(4 * [other for other in range(3) if other != domain])
        held_out.append(domain)
    assert held_out[::2] == held_out[1::2]
    assert set(held_out) == {0, 1, 2}


@pytest.mark.parametrize(("share", "count"), [(0.5, 4), (1.0, 8), (0.01, 1)])
def test_the_augmented_share_keeps_its_labels(share, count, monkeypatch):
    method = make(augmented_share=share)
    monkeypatch.setattr(method.augmenter, "call", lambda images: 255 - images)
    sources, _ = episode(method)
    batch, _ = method.training_batch(sources)
    np.testing.assert_array_equal(batch.images[:8], sources.images)
    distances = np.abs(255 - batch.images.numpy()[8:, None] - sources.images.numpy()).max(axis=(2, 3, 4))
    originals = distances.argmin(axis=1)
    assert len(set(originals)) == count
    assert distances.min(axis=1).max() < 0.01
    np.testing.assert_array_equal(batch.labels[8:], sources.labels.numpy()[originals])


@pytest.mark.slow
def test_the_augmenter_descends_the_hypergradient_of_the_loss_on_the_pseudo_sources_and_their_copies():
    method = make(neumann_terms=3, neumann_step=0.05, inner_steps=2, spread=0)
    method.step.assign(1)
    before, (sources, target) = method.get_weights(), episode(method)
    start = flat(method.augmenter.weights)
    tf.function(method.train_step)(tensors(random_batch()))
    change = flat(method.augmenter.weights) - start
    method.set_weights(before)
    method.step.assign(1)
    with method.sandbox("choice"):  # The order decides whose palette a copy takes.
        shuffled = sources.take(method.noise.partners(sources.images))

    def inner():
        with keras.StatelessScope():
            images = tf.concat([shuffled.images, method.augmenter(shuffled.images)], 0)
            return method.loss(tf.tile(shuffled.labels, [2]), method.classifier(images, training=True))

    expected = dgtf.hypergradient(
        *(inner, lambda: method.loss(target.labels, method.classifier(target.images))),
        *(method.classifier.trainable_weights, method.augmenter.trainable_weights, 3, 0.05),
    )
    assert np.abs(change).max() > 1e-4
    np.testing.assert_allclose(change, -0.1 * flat(expected), atol=1e-6, rtol=1e-2)


def test_the_augmenter_waits_for_the_episodes_end():
    method = make(inner_steps=2, learning="direct")
    start, step = flat(method.augmenter.weights), tf.function(method.train_step)
    step(tensors(random_batch()))
    np.testing.assert_array_equal(flat(method.augmenter.weights), start)
    step(tensors(random_batch()))
    assert (flat(method.augmenter.weights) != start).any()


def test_a_step_is_erms_on_the_whole_batch_and_the_pseudo_sources_copies():
    method, erm = make(learning="frozen"), dgtf.ERM(tiny_classifier())
    erm.compile(keras.optimizers.SGD(0.05))
    erm.classifier.set_weights(method.classifier.get_weights())
    copies = method.training_batch(episode(method)[0])[0].take(tf.range(8, 16))
    erm.train_step(Batch.unpack(tensors(random_batch())).joined(copies).pack())
    method.train_step(tensors(random_batch()))
    np.testing.assert_allclose(flat(method.classifier.weights), flat(erm.classifier.weights), atol=1e-5)


def test_without_meta_learning_the_augmenter_descends_the_loss_on_the_augmented_pseudo_target():
    method = make(rate=1e-4, learning="direct", spread=0)
    before, (_, target) = method.augmenter.get_weights(), episode(method)
    classifier = method.classifier.get_weights()
    method.train_step(tensors(random_batch()))
    method.classifier.set_weights(classifier)
    learned = method.outer_loss(target.with_images(method.augmenter(target.images)))
    method.augmenter.set_weights(before)
    assert learned < method.outer_loss(target.with_images(method.augmenter(target.images)))


@pytest.mark.slow
def test_an_exploding_series_is_reported_and_never_reaches_the_weights():
    method = make(neumann_terms=4, neumann_step=1e4)
    before = flat(method.augmenter.weights)
    with pytest.warns(RuntimeWarning, match="lower method.neumann_step"):
        history = method.fit(dataset(), verbose=0, shuffle=False).history
    assert history["exploded"] == [1.0]
    np.testing.assert_array_equal(flat(method.augmenter.weights), before)


def test_over_vdn_the_inner_loss_is_the_task_loss_alone():
    base = dgtf.VDN(tiny_classifier(), num_domains=3, **TINY_VDN)
    method = dgtf.AugLearn(base)
    method.compile()
    sources, _ = episode(method)
    with method.sandbox("inner"):
        terms = base.compute_losses(method.training_batch(sources)[0]).terms
    assert float(method.inner_loss(sources)) == pytest.approx(float(terms["task"] + terms["task_swapped"]))


@pytest.mark.parametrize("given_to", ["base", "wrapper"])
def test_a_seed_or_length_that_only_one_of_the_two_is_given_holds_for_both(given_to):
    given = {"base": {}, "wrapper": {}, given_to: {"seed": 7, "total_steps": 100}}
    base = dgtf.IRM(tiny_classifier(), num_domains=3, weight_from=0.5, **given["base"])
    method = dgtf.AugLearn(base, **given["wrapper"])
    assert [(each.seed, each.total_steps) for each in (method, method.base)] == [(7, 100)] * 2
    assert float(base.ramp(0.5, 0.5)) == 0


def test_each_image_meets_its_own_filters_drawn_around_the_learned_ones():
    keras.utils.set_random_seed(0)
    layer, maps = NoisyConv(8, 16, spread=0.5), np.random.default_rng(0).normal(size=(1, 3, 3, 8)).astype("float32")
    draws = np.array([layer(np.repeat(maps, 40, axis=0))[:, 1, 1] for _ in range(100)])
    offsets = draws - SpectralConv.call(layer, maps)[0, 1, 1].numpy()
    deviation = 0.5 * layer.spectrum.numpy().std() * np.linalg.norm(maps)
    assert np.abs(offsets.mean(axis=(0, 1))).max() < 0.07 * deviation
    assert offsets.std(axis=1).mean() == pytest.approx(deviation, rel=0.06)


def test_a_copy_has_the_palette_of_the_image_before_it():
    random = np.random.default_rng(0)
    colours = random.normal(size=(3, 1, 1, 3)) * 20 + 128
    images = (colours + random.normal(size=(3, 64, 64, 3)) @ random.normal(size=(3, 1, 3, 3)) * 8).astype("float32")
    np.testing.assert_allclose(np.mean(Augmenter()(images), (1, 2)), np.roll(images.mean((1, 2)), 1, 0), atol=0.5)

    unrelated = random.normal(5, [1, 10, 100], size=images.shape).astype("float32")
    for copy, image in zip(painted(unrelated, images / 127.5 - 1).numpy(), images / 127.5 - 1, strict=True):
        wanted = np.cov(image.reshape(-1, 3).T)
        np.testing.assert_allclose(np.cov(copy.reshape(-1, 3).T), wanted, atol=0.06 * wanted.max())


def test_the_inner_loss_sees_the_copies_that_the_step_trains_on_and_the_next_step_has_others(monkeypatch):
    method, seen = make(), []
    monkeypatch.setattr(method.base, "classifier_loss", lambda batch: seen.append(batch.images) or 0.0)
    sources, _ = episode(method)
    method.inner_loss(sources)
    np.testing.assert_array_equal(seen[0], method.training_batch(sources)[0].images)
    method.step.assign(1)
    assert not np.allclose(np.sort(seen[0], None), np.sort(method.training_batch(sources)[0].images, None))


@pytest.mark.slow
def test_on_a_planted_shift_the_hypergradient_beats_a_frozen_and_a_direct_augmenter():
    frozen, direct, implicit = (
        np.mean([planted_shift.target_accuracy(way, seed) for seed in planted_shift.SEEDS])
        for way in ("frozen", "direct", "implicit")
    )
    assert implicit > frozen + 0.1
    assert implicit > direct


class HalfDifferentiable(layers.Layer):
    def call(self, x):
        @tf.custom_gradient
        def square(x):
            return x**2, lambda upstream: upstream * tf.stop_gradient(2 * x)

        return square(x)


def with_layer(layer):
    return keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(2, 3), layer, layers.Flatten(), layers.Dense(3)])


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.UpSampling2D(interpolation="bilinear", name="culprit"),
        lambda: layers.Resizing(9, 9, interpolation="nearest", name="culprit"),
        lambda: HalfDifferentiable(name="culprit"),
    ],
)
def test_a_layer_without_a_second_derivative_is_refused_by_name(layer):
    with pytest.raises(dgtf.InputError, match="'culprit'"):
        dgtf.AugLearn(with_layer(layer()), num_domains=3).compile()


def test_ordinary_layers_are_accepted():
    ordinary = [layers.UpSampling2D(), layers.MaxPooling2D(), layers.AveragePooling2D(2), layers.LayerNormalization()]
    ordinary += [layers.Activation("gelu"), layers.LeakyReLU(), layers.Dropout(0.1), layers.DepthwiseConv2D(2)]
    method = dgtf.AugLearn(with_layer(keras.Sequential(ordinary)), num_domains=3)
    method.compile()
    assert method.compiled


def test_one_domain_and_unbalanced_batches_are_refused():
    with pytest.raises(dgtf.InputError, match="holds one out as a pseudo target"):
        dgtf.AugLearn(tiny_classifier(), num_domains=1)
    lopsided = dataset().map(lambda x, y: ({**x, "domains": tf.minimum(x["domains"], 1)}, y))
    with pytest.raises(dgtf.InputError, match="equally many"):
        make().fit(lopsided)
