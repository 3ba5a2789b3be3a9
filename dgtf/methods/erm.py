"""Empirical risk minimisation: ordinary training on the pooled domains, and the baseline to beat."""

import keras

from dgtf.methods.base import Losses, Method
from dgtf.methods.batch import Batch
from dgtf.settings.methods import ERMSettings


@keras.saving.register_keras_serializable("dgtf")
class ERM(Method):
    """Descends the task loss.

    Example:
        method = dgtf.ERM(classifier, perturb=dgtf.AmplitudeMix())
        method.compile("adam", metrics=["accuracy"])
        method.fit(batches)
    """

    Settings = ERMSettings

    def compute_losses(self, batch: Batch) -> Losses:
        logits = self.classifier(self.perturbed(batch.images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
