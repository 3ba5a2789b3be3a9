"""The VDN paper's toy experiment (appendix A, Figures 7 and 8).

It asks whether lowering KL(Q(z) || P), through the critic, also lowers KL(Q(z|x) || P), which it never sees.
The label is the parity of the signs of three uniform numbers. The paper gives no training settings.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from dgtf.experiments.charts import lines
from dgtf.methods.vdn.losses import gaussian_kl, kl_lower_bound

BATCH, EVERY = 256, 100


def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
    x = tf.random.uniform([count, 3], -1, 1)
    return x, tf.reduce_sum(tf.cast(x > 0, tf.float32), axis=1, keepdims=True) % 2


def run(reg_weight: float, width: int, steps: int, seed: int) -> np.ndarray:
    """Test accuracy and KL(Q(z|x) || P), every 100 steps."""
    keras.utils.set_random_seed(seed)
    encoder = keras.Sequential([keras.Input((3,)), layers.Dense(width, activation="relu"), layers.Dense(4)])
    head = keras.Sequential([keras.Input((2,)), layers.ReLU(), layers.Dense(1)])
    critic = keras.Sequential([keras.Input((2,)), *(layers.Dense(32, "relu") for _ in range(2)), layers.Dense(1)])
    weights = encoder.trainable_weights + head.trainable_weights
    optimizer, critic_optimizer = keras.optimizers.Adam(0.01), keras.optimizers.Adam(0.01)
    optimizer.build(weights)
    critic_optimizer.build(critic.trainable_weights)

    @tf.function
    def train() -> None:
        for _ in tf.range(EVERY):
            x, y = draw(BATCH)
            with tf.GradientTape(persistent=True) as tape:
                mean, log_variance = tf.split(encoder(x), 2, axis=1)
                z = mean + tf.exp(log_variance / 2) * tf.random.normal(mean.shape)
                reg = kl_lower_bound(critic(z), critic(tf.random.normal(z.shape)))
                loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, head(z))) + reg_weight * reg
            optimizer.apply(tape.gradient(loss, weights), weights)
            slopes = tape.gradient(reg, critic.trainable_weights)
            critic_optimizer.apply([-slope for slope in slopes], critic.trainable_weights)

    (x, y), history = draw(5000), []
    for _ in range(steps // EVERY):
        train()
        mean, log_variance = tf.split(encoder(x), 2, axis=1)
        history.append((100 * np.mean((head(mean) > 0) == (y > 0)), float(gaussian_kl(mean, log_variance))))
    return np.array(history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=3, help="of the hidden layer; the paper's is 3")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default="xor.png")
    options = parser.parse_args()

    curves = {
        name: np.mean([run(weight, options.width, options.steps, seed) for seed in range(options.seeds)], axis=0)
        for name, weight in {"baseline": 0.0, "with L_reg": 0.1}.items()
    }
    panels = {
        title: {name: (EVERY * np.arange(1, len(curve) + 1), curve[:, column]) for name, curve in curves.items()}
        for column, title in enumerate(["test accuracy (%)", "KL(Q(z|x) || P)"])
    }
    lines(panels, "step").save(options.out)
    for name, curve in curves.items():
        print(f"{name}: accuracy {curve[-1, 0]:.1f}%, KL(Q(z|x) || P) {curve[-1, 1]:.2f}")


if __name__ == "__main__":
    main()
