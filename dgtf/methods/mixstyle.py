"""MixStyle (Zhou et al., ICLR 2021): trade feature statistics between samples, after early stages."""

from dgtf.augment.style_mix import StyleMix
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import MixStyleSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import early_stages
from dgtf.stepping.method import Losses, Method


@register_method("mixstyle")
class MixStyle(Method):
    """Blends channel means and deviations between samples, after early stages (Zhou et al., 2021).

    The mixing layer belongs to the method, so the classifier and its exports never hold it.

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
