"""Empirical risk minimisation: ordinary training on the pooled domains, and the baseline to beat."""

from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import ERMSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("erm")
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
