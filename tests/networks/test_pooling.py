import numpy as np
import pytest
import tensorflow as tf

from dgtf.networks.pooling import MaxPool


@pytest.mark.parametrize("xla", [False, True])
def test_in_bfloat16_both_derivatives_reach_only_each_largest_value(xla):
    layer = MaxPool(dtype="mixed_bfloat16")

    @tf.function(jit_compile=xla, autograph=False)
    def derivatives(maps):
        with tf.GradientTape() as outer:
            outer.watch(maps)
            with tf.GradientTape() as inner:
                inner.watch(maps)
                cubes = layer(maps) ** 3
            first = inner.gradient(cubes, maps)
        return first, outer.gradient(first, maps)

    maps = tf.constant([[1, 2, 3, 0], [0, 1, 1, 2]], tf.bfloat16)[None, :, :, None]
    first, second = (np.asarray(each, float)[0, :, :, 0] for each in derivatives(maps))
    np.testing.assert_array_equal(first, [[0, 12, 27, 0], [0, 0, 0, 0]])
    np.testing.assert_array_equal(second, [[0, 12, 18, 0], [0, 0, 0, 0]])
