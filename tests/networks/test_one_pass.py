import numpy as np
import pytest
import tensorflow as tf
from scipy.stats import norm

from dgtf.networks import one_pass
from dgtf.networks.transformer import TokenNorm


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float32, 1e-5), (tf.bfloat16, 0.03)])
def test_gelu_and_its_first_two_derivatives_are_the_normal_distributions(dtype, tolerance):
    @tf.function
    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = one_pass.gelu(x)
            slope = inner.gradient(y, x)
        return tf.cast(tf.stack([y, slope, outer.gradient(slope, x)]), tf.float32)

    x = np.arange(-4, 4, 0.25)
    expected = [x * norm.cdf(x), norm.cdf(x) + x * norm.pdf(x), (2 - x**2) * norm.pdf(x)]
    np.testing.assert_allclose(derivatives(tf.constant(x, dtype)), expected, atol=tolerance)


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-4), ("mixed_bfloat16", 0.05)])
def test_a_norm_in_training_has_the_values_and_gradients_of_keras(policy, tolerance):
    random, layer = np.random.default_rng(0), TokenNorm(epsilon=0.1, dtype=policy)
    x, upstream = (tf.constant(random.normal(1, 2, (2, 5, 8)), layer.compute_dtype) for _ in range(2))
    layer.build(x.shape)
    layer.set_weights(list(random.normal(size=(2, 8))))

    def outcomes(training):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=training)
        return [np.float32(each) for each in (y, *tape.gradient(y, [x, *layer.weights], upstream))]

    for found, expected in zip(outcomes(True), outcomes(False), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)
