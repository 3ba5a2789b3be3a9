import numpy as np
import pytest
import tensorflow as tf
from scipy.stats import norm

from dgtf.networks.gelu import gelu


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float32, 1e-5), (tf.bfloat16, 0.03)])
def test_each_form_and_its_first_two_derivatives_are_the_normal_distributions(training, dtype, tolerance):
    @tf.function
    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = gelu(x, training=training)
            slope = inner.gradient(y, x)
        return tf.cast(tf.stack([y, slope, outer.gradient(slope, x)]), tf.float32)

    x = np.arange(-4, 4, 0.25)
    expected = [x * norm.cdf(x), norm.cdf(x) + x * norm.pdf(x), (2 - x**2) * norm.pdf(x)]
    np.testing.assert_allclose(derivatives(tf.constant(x, dtype)), expected, atol=tolerance)
