"""Shows that AugLearn's hypergradient learns, on a task with a planted shift that a good augmenter would undo.

An image is a grey strip. Its class is which side of a faint edge is the brighter, and it has four red or blue patches.
In each of three sources another patch gives the class away, and in the target none does. The patches lie farther apart
than the augmenter sees, or it would learn to paint every source's cue into every image. The classifier is linear, with
weight decay: the inner problem is convex and an episode nearly solves it, as implicit differentiation assumes.
"""

import argparse
import statistics

import keras
import numpy as np
import tensorflow as tf

import dgtf

SOURCES, TARGET = 3, -1
SEEDS = (12, 13, 14)  # The task and the settings were chosen on lower ones.
WAYS = ("erm", "frozen", "direct", "implicit")
_STEPS, _BATCH, _SIZE = 800, 48, (4, 64)


def draw(random: np.random.Generator, domains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = random.integers(0, 2, len(domains))
    signs = (2 * labels - 1).reshape(-1, 1, 1, 1)
    images = random.normal(128, 8, (len(domains), *_SIZE, 1)).repeat(3, axis=3)
    images[:, :, 28:32] += 9 * signs
    images[:, :, 32:36] -= 9 * signs
    for patch, left in enumerate([0, 14, 46, 60]):
        tints = np.where((domains == patch).reshape(signs.shape), signs, random.choice([-1, 1], signs.shape))
        images[:, :, left : left + 4] += tints * [30, 0, -30]
    return images.astype(np.float32), labels


def target_accuracy(way: str, seed: int) -> float:
    """The mean over the second half of training, since the classifier swings from one episode to the next."""
    keras.utils.set_random_seed(seed)
    logits = keras.layers.Dense(2, kernel_initializer="zeros", kernel_regularizer=keras.regularizers.L2(3.0))
    layers = [keras.Input((*_SIZE, 3)), keras.layers.Rescaling(1 / 127.5, -1), keras.layers.Flatten(), logits]
    model, rate = keras.Sequential(layers), 0.04
    if way == "erm":
        method, auxiliary = dgtf.ERM(model), {}
    else:
        settings = {"neumann_terms": 8, "neumann_step": rate}  # On a convex problem, the series converges.
        method = dgtf.AugLearn(model, num_domains=SOURCES, seed=seed, learning=way, **settings)
        auxiliary = {"augmenter_optimizer": keras.optimizers.Adam(3e-2, beta_1=0.5)}
    method.compile(keras.optimizers.SGD(rate, global_clipnorm=2.0), steps_per_execution=50, **auxiliary)

    random, domains = np.random.default_rng(seed), np.arange(_STEPS * _BATCH) % SOURCES
    images, labels = draw(random, domains)
    examples = tf.data.Dataset.from_tensor_slices(({"images": images, "domains": domains}, labels))
    (images, labels), scores = draw(random, np.full(2000, TARGET)), []
    scoring = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: scores.append(np.mean(np.argmax(method(images), axis=1) == labels))
    )
    method.fit(examples.batch(_BATCH, drop_remainder=True), shuffle=False, verbose=0, callbacks=[scoring])
    return float(np.mean(scores[len(scores) // 2 :]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    seeds = parser.parse_args().seeds
    for way in WAYS:
        scores = [100 * target_accuracy(way, seed) for seed in seeds]
        print(f"{way:8} {statistics.fmean(scores):.1f}  ({', '.join(f'{score:.1f}' for score in scores)})")


if __name__ == "__main__":
    main()
