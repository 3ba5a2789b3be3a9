"""The mathematics of the methods that the papers, and DomainBed's tables, compare against."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, rel_entr, softmax

import dgtf
from dgtf.stepping.batch import Batch
from tests.helpers import flat, random_batch, tensors, tiny_classifier
from tests.methods.test_baselines import losses_of, spy_on

INPUTS, LABELS = random_batch()
IMAGES, DOMAINS = INPUTS["images"], INPUTS["domains"]


def cross_entropy(logits, labels):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def gradient(loss, model):
    with tf.GradientTape() as tape:
        value = loss()
    return flat(tape.gradient(value, [weight.value for weight in model.trainable_weights]))


def descent_of(method, **models):
    """How far one step of plain descent at rate 1 moves each model."""
    auxiliary = {f"{role}_optimizer": keras.optimizers.SGD(1.0) for role in method.auxiliary_groups()}
    method.compile(keras.optimizers.SGD(1.0), **auxiliary)
    before = {name: flat(model.trainable_weights) for name, model in models.items()}
    method.train_step(tensors((INPUTS, LABELS)))
    return {name: before[name] - flat(model.trainable_weights) for name, model in models.items()}


def test_mixup_blends_an_image_and_its_label_with_those_of_another_domain():
    method = dgtf.Mixup(tiny_classifier(), alpha=5.0)
    seen = spy_on(method.classifier)
    images = np.broadcast_to(np.eye(3, dtype="float32")[DOMAINS][:, None, None], IMAGES.shape)
    losses = losses_of(method, ({"images": images, "domains": DOMAINS}, DOMAINS))
    shares = seen[0][:, 0, 0]
    assert ((shares > 0).sum(axis=1) == 2).all()
    assert (shares.argmax(axis=1) == DOMAINS).all()
    assert float(losses.total) == pytest.approx(-(shares * log_softmax(losses.logits, 1)).sum(1).mean(), rel=1e-5)


def test_dsu_moves_each_statistic_by_its_spread_over_the_batch():
    features = np.random.default_rng(0).normal(size=(6, 5, 4, 3)).astype("float32")
    method = dgtf.DSU(tiny_classifier(), probability=1.0)
    method.noise.normal = lambda shape: tf.fill(shape, 0.5)
    redrawn = method.redrawn(tf.constant(features)).numpy()
    for statistic in (np.mean, np.std):
        own = statistic(features, axis=(1, 2))
        np.testing.assert_allclose(statistic(redrawn, axis=(1, 2)), own + 0.5 * own.std(axis=0), atol=1e-4)
    np.testing.assert_array_equal(dgtf.DSU(tiny_classifier(), probability=0.0).redrawn(tf.constant(features)), features)


@pytest.mark.parametrize("by_channel", [True, False])
@pytest.mark.parametrize("one_hot", [False, True])
def test_rsc_mutes_the_strongest_third_in_the_third_of_images_that_it_hurts_most(by_channel, one_hot):
    method = dgtf.RSC(tiny_classifier())
    method.noise.uniform = lambda: tf.constant(0.0 if by_channel else 0.9)
    maps = np.random.default_rng(0).uniform(size=(12, 3, 3, 4)).astype("float32")
    kernel = method.classifier.stages[-1].layers[-1].kernel.numpy()
    slopes = kernel.T[LABELS].reshape(maps.shape)
    strength = slopes.mean((1, 2), keepdims=True) if by_channel else (slopes * maps).sum(3, keepdims=True)
    least = np.sort(strength.reshape(12, -1))[:, -1 if by_channel else -3]
    kept = np.broadcast_to(strength < least[:, None, None, None], maps.shape).copy()
    whole, muted = (softmax(each.reshape(12, -1) @ kernel, 1)[np.arange(12), LABELS] for each in (maps, maps * kept))
    kept[np.argsort(whole - muted)[:8]] = True
    labels = np.eye(3, dtype="float32")[LABELS] if one_hot else LABELS
    np.testing.assert_array_equal(method.kept(tf.constant(maps), tf.constant(labels)), kept)


def test_fact_holds_each_view_to_the_teachers_answer_for_the_other():
    classifier, teacher = tiny_classifier(batch_norm=False), tiny_classifier(batch_norm=False)
    method = dgtf.FACT(classifier, weight=3.0, temperature=2.0)
    for kept, value in zip(method.teacher, teacher.get_weights(), strict=True):
        kept.assign(value)
    seen = spy_on(classifier)
    terms = losses_of(method).terms
    raw, mixed = np.split(seen[0], 2)
    assert (raw == IMAGES).all()
    assert np.abs(mixed - raw).mean() > 1

    def divergence(shown, asked):
        return rel_entr(softmax(teacher(shown) / 2, 1), softmax(classifier(asked) / 2, 1)).sum(1).mean()

    assert float(terms["teacher"]) == pytest.approx(3 * (divergence(raw, mixed) + divergence(mixed, raw)), rel=1e-4)
    assert float(terms["task"]) == pytest.approx(np.mean([cross_entropy(classifier(x), LABELS) for x in (raw, mixed)]))


def test_facts_teacher_is_a_plain_mean_until_its_momentum_takes_over():
    method, students = dgtf.FACT(tiny_classifier(), momentum=0.6), []
    method.compile(keras.optimizers.SGD(0.1))
    for _ in range(3):
        students.append(flat(method.classifier.trainable_weights))
        method.train_step(tensors((INPUTS, LABELS)))
    np.testing.assert_allclose(flat(method.teacher), np.dot([0.3, 0.3, 0.4], students), atol=1e-6)


def test_groupdro_raises_each_domains_share_by_its_loss_and_skips_an_absent_one():
    method, raised = dgtf.GroupDRO(tiny_classifier(batch_norm=False), num_domains=4, rate=0.7), np.zeros(4)
    method.compile(keras.optimizers.SGD(0.1))
    for _ in range(2):
        each = -log_softmax(method.classifier(IMAGES), 1)[np.arange(12), LABELS]
        losses = np.array([each[domain == DOMAINS].mean() for domain in range(3)])
        raised[:3] += 0.7 * (losses - losses.mean())
        method.reset_metrics()
        method.train_step(tensors((INPUTS, LABELS)))
        assert float(method.get_metrics_result()["task"]) == pytest.approx(softmax(raised[:3]) @ losses, rel=1e-5)
    np.testing.assert_allclose(softmax(method.log_shares.numpy()), softmax(raised), rtol=1e-5)


def test_danns_features_climb_the_loss_that_its_critic_descends():
    method = dgtf.DANN(tiny_classifier(batch_norm=False), num_domains=3, weight=0.5, warmup=1.0, total_steps=10)
    method.step.assign(2)
    classifier, weight = method.classifier, 0.5 * (2 / (1 + np.exp(-10 * 0.2)) - 1)

    def judged():
        features = tf.reduce_mean(classifier.up_to("late", IMAGES), [1, 2])
        return cross_entropy(method.critic(2 * tf.math.l2_normalize(features, 1)), DOMAINS)

    wanted = {
        "classifier": gradient(lambda: cross_entropy(classifier(IMAGES), LABELS) - weight * judged(), classifier),
        "critic": gradient(judged, method.critic),
    }
    for name, moved in descent_of(method, classifier=classifier, critic=method.critic).items():
        np.testing.assert_allclose(moved, wanted[name], atol=1e-4, err_msg=name)


def test_each_of_ddaigs_three_networks_descends_the_papers_loss():
    method = dgtf.DDAIG(tiny_classifier(batch_norm=False), num_domains=3, width=4, share=0.25)
    classifier, generator, critic = method.classifier, method.generator, method.critic

    def changed(judge, labels):
        return cross_entropy(judge(IMAGES + 0.3 * 255 * generator(IMAGES)), labels)

    wanted = {
        "classifier": gradient(
            lambda: 0.75 * cross_entropy(classifier(IMAGES), LABELS) + 0.25 * changed(classifier, LABELS), classifier
        ),
        "generator": 0.25 * gradient(lambda: changed(classifier, LABELS) - changed(critic, DOMAINS), generator),
        "critic": gradient(lambda: cross_entropy(critic(IMAGES), DOMAINS), critic),
    }
    for name, moved in descent_of(method, classifier=classifier, generator=generator, critic=critic).items():
        np.testing.assert_allclose(moved, wanted[name], atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DANN", "DDAIG", "DSU", "FACT", "GroupDRO", "Mixup", "RSC"])
def test_auglearn_finds_a_hypergradient_through_each(name):
    base = getattr(dgtf, name)(tiny_classifier(), num_domains=3, **({"width": 4} if name == "DDAIG" else {}))
    method = dgtf.AugLearn(base, inner_steps=1)
    method.compile("sgd", jit_compile=False)
    logs = method.train_on_batch(INPUTS, LABELS, return_dict=True)
    assert 0 < logs["hypergradient"] < np.inf
    assert np.isfinite(float(method.inner_loss(Batch.unpack(tensors((INPUTS, LABELS))))))
