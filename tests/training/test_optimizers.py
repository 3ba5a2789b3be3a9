import keras
import numpy as np
import pytest

from dgtf.recipe.schema import OptimizerSettings
from dgtf.training.building.optimizers import make_optimizer
from dgtf.training.selection import recompute_batch_norm
from tests.helpers import random_batch, tiny_classifier


def pytorch(name, weight, gradients, rate=0.1, decay=0.2):
    first = second = 0
    for step, gradient in enumerate(gradients, start=1):
        if name == "adamw":
            weight = weight * (1 - rate * decay)
        else:
            gradient = gradient + decay * weight
        if name == "sgd":
            first = direction = 0.9 * first + gradient
        elif name == "rmsprop":
            second = 0.99 * second + 0.01 * gradient**2
            direction = gradient / (np.sqrt(second) + 1e-8)
        else:
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            direction = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        weight = weight - rate * direction
    return weight


@pytest.mark.parametrize("name", ["sgd", "rmsprop", "adam", "adamw"])
def test_an_optimizer_follows_pytorchs_formula(name):
    start, *gradients = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
    settings = OptimizerSettings(name=name, learning_rate=0.1, weight_decay=0.2)
    weight, optimizer = keras.Variable(start), make_optimizer(settings, keras.Variable(0), 10)
    for gradient in gradients:
        optimizer.apply([keras.ops.array(gradient)], [weight])
    np.testing.assert_allclose(weight.numpy(), pytorch(name, start, gradients), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [({"schedule": "step", "drop_at": 0.5}, [1, 1, 0.1]), ({"schedule": "cosine", "warmup": 0.1}, [0.1, 0.5157, 0.5])],
)
def test_schedules_follow_the_methods_step(settings, rates):
    step = keras.Variable(0)
    optimizer = make_optimizer(OptimizerSettings(learning_rate=1, **settings), step, 100)
    for at, rate in zip((0, 49, 50), rates, strict=True):
        step.assign(at)
        assert float(optimizer.learning_rate) == pytest.approx(rate, abs=1e-4)


def test_batch_norm_statistics_are_recomputed_as_a_plain_mean():
    classifier, batches = tiny_classifier(), [random_batch(seed=seed)[0]["images"] for seed in range(3)]
    recompute_batch_norm(classifier, batches)
    _, rescale, convolution, norm, _ = classifier.stages[0].layers
    maps = np.stack([convolution(rescale(batch)) for batch in batches])
    np.testing.assert_allclose(norm.moving_mean, maps.mean((0, 1, 2, 3)), atol=1e-5)
    np.testing.assert_allclose(norm.moving_variance, maps.var((1, 2, 3)).mean(0), atol=1e-5)
