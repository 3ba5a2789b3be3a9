"""Checks an AugLearn run's hypergradient against what it predicts, on the run's own network and images.

For each batch, the classifier trains on the pseudo sources, and the hypergradient is taken where it ends. The
augmenter takes a small step against it, or as a control, along it. The classifier trains again from the same weights
and with the same noise, and the pseudo target's loss is compared.

The step must not be too small. Each ReLU that it flips makes the inner gradient jump, which no derivative sees, and
those jumps add up as the square root of the step's length.

It also prints the inner Hessian's largest eigenvalue. Past 2 / neumann_step, the series reverses in that direction.
"""

import argparse
from functools import partial

import numpy as np
import tensorflow as tf
from scipy.stats import sem

import dgtf
from dgtf.data.batches import Examples
from dgtf.runs import Run
from dgtf.stepping.implicit import second_derivative


def after_training(
    method: dgtf.AugLearn, steps: int, rate: float, batch: dgtf.Batch
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """The weights and the outer loss after SGD with momentum. It changes no variable."""
    (sources, target), weights = method.split_episode(batch), method.classifier.trainable_weights
    with method.sandbox("inner"):
        examples, _ = method.training_batch(sources)
    values, velocities = [weight.value.value() for weight in weights], [tf.zeros(weight.shape) for weight in weights]
    for _ in tf.range(steps):
        with method.sandbox("inner", list(zip(weights, values, strict=True))), tf.GradientTape() as tape:
            tape.watch(values)
            loss = method.base.classifier_loss(examples)
        velocities = [0.9 * v + g for v, g in zip(velocities, tape.gradient(loss, values), strict=True)]
        values = [value - rate * velocity for value, velocity in zip(values, velocities, strict=True)]
    with method.sandbox("outer", list(zip(weights, values, strict=True))):
        return values, method.outer_loss(target)


def hypergradient(method: dgtf.AugLearn, batch: dgtf.Batch) -> list[tf.Tensor]:
    (sources, target), settings = method.split_episode(batch), method.settings
    losses = partial(method.inner_loss, sources), partial(method.outer_loss, target)
    weights = method.classifier.trainable_weights, method.augmenter.trainable_weights
    return dgtf.hypergradient(*losses, *weights, settings.neumann_terms, settings.neumann_step)


def sharpest_curvature(method: dgtf.AugLearn, batch: dgtf.Batch, iterations: int = 6) -> tf.Tensor:
    """A lower bound, by power iteration."""
    weights = method.classifier.trainable_weights
    curvature = second_derivative(partial(method.inner_loss, method.split_episode(batch)[0]), weights)
    vector = [tf.random.stateless_normal(weight.shape, [0, place]) for place, weight in enumerate(weights)]
    for _ in range(iterations):
        length = tf.linalg.global_norm(vector)
        vector = curvature([part / length for part in vector], weights)
    return tf.linalg.global_norm(vector)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run.finished)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--steps", type=int, default=1, help="on each batch. Training takes one")
    parser.add_argument("--distance", type=float, default=0.1, help="the length of the augmenter's step")
    options = parser.parse_args()

    run, method = options.run, options.run.load_method()
    if not isinstance(getattr(method, "base", None), dgtf.ERM):
        parser.error("The run must be one of AugLearn over ERM.")
    method.compile()
    classifier, count = method.classifier, len(run.result["sources"])
    examples = Examples.for_classifier(run.rows("validation"), classifier)
    members = [np.flatnonzero(examples.index.domains == name) for name in run.result["sources"]]
    rate = run.recipe["train"]["optimizer"]["learning_rate"]
    slope, sharpest = (tf.function(partial(measure, method)) for measure in (hypergradient, sharpest_curvature))
    train = tf.function(partial(after_training, method, options.steps, rate))
    untrained = classifier.get_weights()
    random, start = np.random.default_rng(0), method.augmenter.get_weights()
    changes: dict[str, list[float]] = {"against": [], "along": []}
    domains = np.arange(run.result["batch_size"], dtype=np.int32) % count
    for episode in range(options.episodes):
        method.step.assign(episode * method.settings.inner_steps)
        rows = np.array([random.choice(members[domain]) for domain in domains])
        parts = examples.images.read(rows).astype(np.float32), examples.labels[rows], domains
        batch = dgtf.Batch(*map(tf.constant, parts))
        trained, unmoved = train(batch)
        for weight, value in zip(classifier.trainable_weights, trained, strict=True):
            weight.assign(value)
        gradients = slope(batch)
        classifier.set_weights(untrained)
        scale = options.distance / tf.linalg.global_norm(gradients)
        for found, sign in zip(changes.values(), (-1, 1), strict=True):
            method.augmenter.set_weights([w + sign * scale * g for w, g in zip(start, gradients, strict=True)])
            found.append(float(train(batch)[1] - unmoved))
        method.augmenter.set_weights(start)
        latest = ", ".join(f"{way} {found[-1]:+.5f}" for way, found in changes.items())
        latest += f", eigenvalue {float(sharpest(batch)):.0f}"
        print(f"episode {episode}: outer loss {float(unmoved):.4f}, {latest}", flush=True)
    for way, found in changes.items():
        print(
            f"A step {way} the hypergradient lowered the outer loss in {np.sum(np.less(found, 0))} of {len(found)} "
            f"episodes. The mean change is {np.mean(found):+.4f} ± {sem(found):.4f}."
        )


if __name__ == "__main__":
    main()
