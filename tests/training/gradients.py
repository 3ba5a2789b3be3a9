"""One step's gradients under any strategy. Run as a module, it is a worker that saves its own."""

import sys
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

import dgtf
from dgtf.augment.noise import Noise, batch_size
from dgtf.augment.palette import painted
from tests.helpers import TINY_VDN, flat, random_batch, switch_off_dropout, tiny_classifier

SAMPLES = 12
METHODS = {
    "erm": lambda classifier: dgtf.ERM(classifier, perturb=dgtf.NegateChannels()),
    # The light networks' losses compare the images of a replica's share, and the paper's do not.
    "vdn": lambda classifier: dgtf.VDN(
        classifier, num_domains=3, networks="paper", reconstruction="perceptual", **TINY_VDN
    ),
    # Each replica draws the noise on its own filters.
    "auglearn": lambda classifier: dgtf.AugLearn(
        classifier, num_domains=3, inner_steps=1, neumann_terms=2, neumann_step=0.1, spread=0.0
    ),
}


def noise_by_sample(self, shape=()):
    """Each sample of the whole batch gets the same noise, whichever replica holds it."""
    context = tf.distribute.get_replica_context()
    table = np.random.default_rng(0).random((SAMPLES, *shape[1:]), np.float32)
    return tf.gather(table, context.replica_id_in_sync_group * shape[0] + tf.range(shape[0]))


def neighbours(self, batch):
    return tf.bitwise.bitwise_xor(tf.range(batch_size(batch)), 1)


def in_own_palette(drawn, neighbours):
    """A neighbour would be from the replica's share."""
    return painted(drawn, tf.roll(neighbours, -1, axis=0))


def step(name, strategy):
    """Each optimizer's gradient on the first step, and all the state that the step leaves."""
    with strategy.scope():
        method = METHODS[name](tiny_classifier(batch_norm=False, activation="tanh"))
        switch_off_dropout(method)
        random = np.random.default_rng(0)
        for weight in method.trainable_weights:
            weight.assign(random.normal(0, 0.2, weight.shape))
        if name == "vdn":
            method.perceptual.set_weights(method.classifier.stages[0].get_weights())
            method.step.assign(4)  # The critics move too.
        auxiliary = {f"{role}_optimizer": keras.optimizers.SGD(0.1, 0.5) for role in method.auxiliary_groups()}
        method.compile(keras.optimizers.SGD(0.1, 0.5), metrics=["accuracy"], **auxiliary)

    def share(context):
        samples = tf.data.Dataset.from_tensor_slices(random_batch(count=SAMPLES))
        batches = samples.batch(context.get_per_replica_batch_size(SAMPLES), drop_remainder=True)
        return batches.shard(context.num_input_pipelines, context.input_pipeline_id)

    with (
        patch.object(Noise, "uniform", noise_by_sample),
        patch.object(Noise, "partners", neighbours),
        patch.object(dgtf.VDN, "_partners_from_other_domains", neighbours),
        patch("dgtf.methods.auglearn.augmenter.painted", in_own_palette),
    ):
        data = strategy.distribute_datasets_from_function(share) if strategy.num_replicas_in_sync > 1 else None
        logs = method.fit(data or share(tf.distribute.InputContext()), steps_per_epoch=1, verbose=0, shuffle=False)
    roles = ["classifier", *method.auxiliary_groups()]
    outcome = {f"{name}.{role}": flat(method.group(role)[0].momentums) / -0.1 for role in roles}
    return {**outcome, f"{name}.weights": flat(method.weights), f"{name}.loss": flat(logs.history["loss"])}


def all_steps(strategy):
    return {key: value for name in METHODS for key, value in step(name, strategy).items()}


if __name__ == "__main__":
    np.savez(sys.argv[1], **all_steps(tf.distribute.MultiWorkerMirroredStrategy()))
