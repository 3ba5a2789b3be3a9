"""The suite that every method passes."""

import keras
import numpy as np
import pytest

import dgtf
from dgtf.methods.catalogue import BUILT_IN, method_named
from dgtf.networks.precision import dtype_policy, float32_copy
from dgtf.stepping.batch import Batch
from dgtf.training import checkpoints
from tests.helpers import TINY_VDN, dataset, flat, random_batch, switch_off_dropout, tensors, tiny_classifier

SQUARE, ODD = (12, 12), (11, 17)
SETTINGS = {
    "vdn": TINY_VDN,
    "auglearn": {"inner_steps": 2},
    "mixstyle": {"probability": 1.0},
    "dsu": {"probability": 1.0},
    "ddaig": {"width": 4},
    "cutmix": {"probability": 1.0},
    "dann": {"weight": 1.0},
    "groupdro": {"rate": 1.0},
    "mixup": {"alpha": 1.0},
}


def build(name, classifier, **shared):
    shared = {"num_domains": 3, **shared}
    if name == "vdn_auglearn":
        base = dgtf.VDN(classifier, num_domains=3, perturb=shared.pop("perturb", None), **TINY_VDN)
        return dgtf.AugLearn(base, inner_steps=2, space="frequency", **shared)
    if name == "vdn_paper":
        return dgtf.VDN(classifier, **shared, **TINY_VDN, networks="paper", reconstruction="perceptual")
    return method_named(name)(classifier, **shared, **SETTINGS.get(name, {}))


def compiled(name, size=SQUARE, *, jit_compile=False, shared=None, **options):
    keras.utils.set_random_seed(0)
    method = build(name, tiny_classifier(size, **options), **(shared or {}))
    auxiliary = {f"{role}_optimizer": keras.optimizers.SGD(0.01, 0.5) for role in method.auxiliary_groups()}
    method.compile(keras.optimizers.SGD(0.05, 0.5), metrics=["accuracy"], jit_compile=jit_compile, **auxiliary)
    return method


def fit(method, data, **options):
    return method.fit(data, verbose=0, shuffle=False, **options).history


def state(method):
    return [*method.weights, *(variable for optimizer in method.optimizers for variable in optimizer.variables)]


NAMES = list(BUILT_IN)


def slow_but_for_erm(*names):
    return pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "erm")) for n in names])


@slow_but_for_erm(*NAMES, "vdn_auglearn")
def test_learns_saves_and_resumes(name, tmp_path):
    method, data = compiled(name, dropout=0.1), dataset(steps=8)
    history = fit(method, data, epochs=6)
    assert history["task"][-1] < history["task"][0]
    assert int(method.step.numpy()) == 48
    scores = method.evaluate(data, verbose=0, return_dict=True)
    assert scores.keys() == {"loss", "accuracy"}
    assert scores["accuracy"] > 0.8
    images = random_batch()[0]["images"]
    logits = method.classifier(images).numpy()
    np.testing.assert_allclose(method.predict(images, verbose=0), logits, atol=1e-4)

    checkpoints.save(tmp_path, 48, state(method), {})
    method.save(tmp_path / "method.keras")
    fit(method, data)
    undisturbed = flat(state(method))
    checkpoints.restore(tmp_path, state(method))
    fit(method, data)
    np.testing.assert_array_equal(flat(state(method)), undisturbed)

    reloaded = keras.saving.load_model(tmp_path / "method.keras")
    np.testing.assert_array_equal(reloaded(images), logits)
    assert reloaded.settings == method.settings
    fit(reloaded, data)
    np.testing.assert_allclose(flat(state(reloaded)), undisturbed, atol=1e-5)


@slow_but_for_erm(*NAMES, "vdn_paper")
def test_xla_agrees_with_plain_steps_on_odd_images(name):
    outcomes = []
    for jit_compile in (False, True):
        layers = {"augment": keras.layers.Pipeline([dgtf.RandomCrop(*ODD), dgtf.RandomFlip()])}
        layers["perturb"] = keras.layers.Pipeline([dgtf.AmplitudeMix(), dgtf.RandomConvolution()])
        method = compiled(name, ODD, jit_compile=jit_compile, shared=layers)
        switch_off_dropout(method)
        start = flat(method.weights)
        history = fit(method, dataset((14, 19)))
        assert method.jit_compile == jit_compile
        outcomes.append((history, flat(method.weights) - start))
    (plain_logs, plain_change), (xla_logs, xla_change) = outcomes
    for key in plain_logs:
        np.testing.assert_allclose(xla_logs[key], plain_logs[key], rtol=2e-3, atol=1e-5, err_msg=key)
    np.testing.assert_allclose(xla_change, plain_change, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "policy"), [*((name, "mixed_float16") for name in NAMES), ("vdn_auglearn", "mixed_bfloat16")]
)
def test_mixed_precision_steps_as_float32_does(name, policy):
    # In so small a network, one ReLU that rounding flips can change a twentieth of a step, or more of a hypergradient.
    activation = "tanh" if "auglearn" in name or "vdn" in name else "relu"
    with dtype_policy(policy):
        method = compiled(name, jit_compile=name == "vdn_auglearn", activation=activation)
    if policy == "mixed_float16":
        for scale, optimizer in zip((256.0, 64.0, 16.0), method.optimizers, strict=False):
            optimizer.dynamic_scale.assign(scale)
    assert method.compute_dtype == policy.removeprefix("mixed_")
    reference = float32_copy(method)
    auxiliary = {f"{role}_optimizer": keras.optimizers.SGD(0.01, 0.5) for role in reference.auxiliary_groups()}
    reference.compile(keras.optimizers.SGD(0.05, 0.5), jit_compile=False, **auxiliary)
    roles = ["classifier", *method.auxiliary_groups()]
    start = {role: flat(method.group(role)[1]) for role in roles}
    fit(method, dataset())
    fit(reference, dataset())
    for role in roles:
        half, full = (flat(each.group(role)[1]) - start[role] for each in (method, reference))
        assert np.linalg.norm(half - full) < (0.25 if "bfloat" in policy else 0.05) * np.linalg.norm(full), role


@slow_but_for_erm(*NAMES)
def test_replicas_stay_identical(name, strategy):
    with strategy.scope():
        method = compiled(name, dropout=0.1)
    start = flat(method.trainable_weights)
    fit(method, dataset())
    assert int(method.step.numpy()) == 2
    assert not np.allclose(flat(method.trainable_weights), start)
    for variable in state(method):
        first, second = strategy.experimental_local_results(variable.value)
        np.testing.assert_array_equal(first, second, err_msg=variable.path)


def test_a_step_is_traced_once():
    method, traces = compiled("mixstyle"), []
    step = method.train_step
    method.train_step = lambda data: traces.append(data) or step(data)
    assert fit(method, dataset()).keys() == {"accuracy", "loss", "task"}
    assert len(traces) == 1


@pytest.mark.parametrize("name", NAMES)
def test_computing_losses_changes_nothing(name):
    method = compiled(name, dropout=0.5)
    before, batch = flat(method.variables), Batch.unpack(tensors(random_batch()))
    totals = []
    for step in (0, 0, 1):
        method.step.assign(step)
        with method.sandbox("losses"):
            totals.append(float(method.compute_losses(batch).total))
    method.step.assign(0)
    np.testing.assert_array_equal(flat(method.variables), before)
    assert totals[0] == totals[1] != totals[2]


@pytest.mark.parametrize("name", [name for name in NAMES if name != "erm"])
def test_no_method_steps_as_erm_does(name):
    method, erm = compiled(name), compiled("erm")
    erm.classifier.set_weights(method.classifier.get_weights())
    start = flat(erm.classifier.trainable_weights)
    for each in (method, erm):
        for seed in (0, 1):
            each.train_step(tensors(random_batch(seed=seed)))
    own, plain = (flat(each.classifier.trainable_weights) - start for each in (method, erm))
    assert np.linalg.norm(own - plain) > 0.02 * np.linalg.norm(plain)
