"""MixStyle (Zhou et al., ICLR 2021): trade feature statistics between samples, after early stages."""

import keras

from dgtf.augment.style_mix import StyleMix
from dgtf.methods.base import Losses, Method
from dgtf.methods.batch import Batch
from dgtf.methods.checks import early_stages
from dgtf.settings.methods import MixStyleSettings


@keras.saving.register_keras_serializable("dgtf")
class MixStyle(Method):
    """The mixing layer belongs to the method, so the classifier and its exports never hold it.

    Example:
        method = dgtf.MixStyle(classifier, stages=["layer1", "layer2"])
    """

    Settings = MixStyleSettings

    def create_networks(self) -> None:
        self.stages = early_stages(self.classifier, self.settings.stages, or_tokens=True)
        self.mix = StyleMix(self.settings.probability, self.settings.alpha)

    def compute_losses(self, batch: Batch) -> Losses:
        hooks = dict.fromkeys(self.stages, lambda features: self.mix(features, training=True))
        logits = self.classifier.through(hooks, self.perturbed(batch.images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
