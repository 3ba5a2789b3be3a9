"""VDN's divergences and adversarial losses, as functions of critics' scores."""

from collections.abc import Callable

import tensorflow as tf

_LARGEST_EXPONENT = 20.0


def kl_lower_bound(code_scores: tf.Tensor, prior_scores: tf.Tensor) -> tf.Tensor:
    """L_reg, equation 8. At its maximum over the critic it is KL(codes || prior).

    The scores are the critic's output v before its activation -exp(-v).
    """
    # Past the limit the exponential goes on as its tangent: it stays finite and keeps its gradient.
    exponent = tf.minimum(-prior_scores, _LARGEST_EXPONENT)
    exponential = tf.exp(exponent) * (1 + (-prior_scores - exponent))
    return 1 - tf.reduce_mean(exponential) - tf.reduce_mean(code_scores)


def gaussian_kl(mean: tf.Tensor, log_variance: tf.Tensor) -> tf.Tensor:
    """KL(N(mean, variance) || N(0, I)) over the channels, averaged over samples and positions."""
    per_channel = (tf.square(mean) + tf.exp(log_variance) - log_variance - 1) / 2
    return tf.reduce_mean(tf.reduce_sum(per_channel, axis=-1))


def critic_loss(real_scores: tf.Tensor, fake_scores: tf.Tensor, *, hinge: bool) -> tf.Tensor:
    """What the image critic descends. Without the hinge it is -L_gan, equation 10."""
    if hinge:
        return tf.reduce_mean(tf.nn.relu(1 - real_scores)) + tf.reduce_mean(tf.nn.relu(1 + fake_scores))
    return tf.reduce_mean(fake_scores) - tf.reduce_mean(real_scores)


def scores_and_r1(critic: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The patches' scores, and the mean squared gradient of an image's score in its pixels, taken in -1..1."""
    with tf.GradientTape() as tape:
        tape.watch(images)
        scores = critic(images)
        # Scaled before differentiating, so that the slopes do not underflow in float16.
        image_scores = 127.5 * tf.reduce_mean(scores, axis=[1, 2])
    slopes = tape.gradient(image_scores, images)
    return scores, tf.reduce_mean(tf.reduce_sum(tf.square(slopes), axis=[1, 2, 3]))
