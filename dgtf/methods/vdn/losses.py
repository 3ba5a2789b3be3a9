"""VDN's divergences and adversarial losses, as functions of critics' scores."""

from collections.abc import Callable

import tensorflow as tf


def kl_lower_bound(code_scores: tf.Tensor, prior_scores: tf.Tensor) -> tf.Tensor:
    """L_reg, equation 8. At its maximum over the critic it is KL(codes || prior).

    The scores are the critic's output v before its activation -exp(-v).
    """
    return 1 - tf.reduce_mean(tf.exp(-prior_scores)) - tf.reduce_mean(code_scores)


def gaussian_kl(mean: tf.Tensor, log_variance: tf.Tensor) -> tf.Tensor:
    """KL(N(mean, variance) || N(0, I)) for one number of the code, on average. Their sum would swamp the task."""
    return tf.reduce_mean(tf.square(mean) + tf.exp(log_variance) - log_variance - 1) / 2


def hinge_loss(real_scores: tf.Tensor, fake_scores: tf.Tensor) -> tf.Tensor:
    """What the image critic descends: -L_gan, equation 10, with a floor."""
    return tf.reduce_mean(tf.nn.relu(1 - real_scores)) + tf.reduce_mean(tf.nn.relu(1 + fake_scores))


def scores_and_r1(critic: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The patches' scores, and the mean squared gradient of an image's score in its pixels, taken in -1..1."""
    with tf.GradientTape() as tape:
        tape.watch(images)
        scores = critic(images)
        # Scaled before differentiating, so that the slopes do not underflow in float16.
        image_scores = 127.5 * tf.reduce_mean(scores, axis=[1, 2])
    slopes = tape.gradient(image_scores, images)
    return scores, tf.reduce_mean(tf.reduce_sum(tf.square(slopes), axis=[1, 2, 3]))


def mean_absolute(errors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.abs(errors))


def root_mean_square(errors: tf.Tensor) -> tf.Tensor:
    """Its best guess is a mean. That of the absolute error is a median, which erases a sketch's thin lines."""
    return tf.sqrt(tf.reduce_mean(tf.square(errors)) + 1e-8)


def restyling_error(found: tf.Tensor, content: tf.Tensor, lender: tf.Tensor) -> tf.Tensor:
    """How far `found` is from `content` with `lender`'s channel means and deviations (Huang and Belongie, 2017)."""
    (mean, deviation), (new_mean, new_deviation) = channel_statistics(content), channel_statistics(lender)
    wanted = (content - mean) * (new_deviation / deviation) + new_mean
    return root_mean_square(found - wanted) / root_mean_square(content - tf.reduce_mean(content))


def unexplained_share(images: tf.Tensor, rebuilt: tf.Tensor) -> tf.Tensor:
    """The rebuilt images' squared error, over that of filling each with its mean colour."""
    flat_error = tf.reduce_mean(tf.square(images - tf.reduce_mean(images, [1, 2], keepdims=True)))
    return tf.math.divide_no_nan(tf.reduce_mean(tf.square(images - rebuilt)), flat_error)


def channel_statistics(maps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each sample's channel means and deviations. The offset keeps an idle channel's noise from being magnified."""
    mean = spatial_mean(maps)
    centred = maps - mean
    return mean, tf.sqrt(spatial_mean(centred * centred) + 1e-2)


def spatial_mean(maps: tf.Tensor) -> tf.Tensor:
    """As a matrix product: on a CPU, `reduce_mean` over middle axes is far slower."""
    _, height, width, channels = maps.shape
    shares = tf.constant(1 / (height * width), maps.dtype, [1, height * width])
    return (shares @ tf.reshape(maps, [-1, height * width, channels]))[:, None]
