"""Trains a recipe's method on source domains. It is never handed the target."""

import io
import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, softmax

from dgtf import progress
from dgtf.data.batches import BatchOrder, Examples, training_batches
from dgtf.data.places import evenly_spaced
from dgtf.data.protocol import Sources
from dgtf.errors import InputError, RunError
from dgtf.evaluation.inference import Logits
from dgtf.evaluation.outputs import Observe, Observer, Outputs
from dgtf.evaluation.scores import score
from dgtf.methods.catalogue import method_named
from dgtf.networks.classifier import Classifier
from dgtf.networks.precision import float32_copy
from dgtf.training import checkpoints
from dgtf.training.building.assembly import assemble
from dgtf.training.building.embeddings import CachedObserver
from dgtf.training.building.frozen import ERMOnFeatures, with_features
from dgtf.training.building.probing import fit_last_layer, last_layer, weights_as_in_batches
from dgtf.training.hardware import devices, memory
from dgtf.training.hardware.workers import Workers
from dgtf.training.monitor import Journal, Monitor, noting_signals
from dgtf.training.planning.plan import Plan
from dgtf.training.selection import SELECTIONS, recompute_batch_norm
from dgtf.training.sources import load_sources

log = logging.getLogger(__name__)

_BATCH_NORM_BATCHES = 50
_FEWEST_VALIDATED = 256


class Trainer:
    def __init__(self, plan: Plan) -> None:
        """Make it under the strategy that the plan's replicas were counted in."""
        self._began = time.process_time()
        self.strategy = devices.current_strategy(plan.recipe.train.gpus)
        self.workers, self.replicas = Workers(self.strategy), plan.replicas
        self.plan, self.recipe, self.classes = plan, plan.recipe, plan.sources.classes
        recipe, data, sources = plan.recipe, plan.recipe.data, plan.sources
        self.compiles_in_parts = self.replicas > 1 and devices.choose_xla(recipe.train.xla)
        # A method that needs each of its domains in every batch is told of the batch's lanes as its domains.
        by_lane = method_named(recipe.method.name).needs_balanced_batches
        with self.strategy.scope():
            domains = plan.domains_per_step if by_lane else len(sources.domains)
            images = len(sources.train) + len(sources.validation)
            self.method = assemble(recipe, self.classes, domains, self.replicas, images)
        memory.check_batch(recipe, self.workers.count, self._trained_shapes())
        self._last_layer = (
            last_layer(self.method.classifier) if recipe.train.probe_images or recipe.train.probe_only else None
        )
        self.images = load_sources(plan)
        self.train, self.validation = self.images.train, self.images.validation
        self.method.classifier.scale = self.images.scale
        self._check_images(sources)
        self.order = BatchOrder(
            self.train,
            recipe.train.batch_size,
            recipe.train.seed,
            data.balance_classes,
            lanes=plan.domains_per_step,
            number_lanes=by_lane,
        )
        self.selection = SELECTIONS[recipe.train.select](self.method, recipe.train)
        self._stored = recipe.train.freeze if isinstance(self.method, ERMOnFeatures) else ""
        self.validation_outputs: Outputs | None = None  # Kept only if they are those of the model that ships.
        self.validation_loss = math.nan
        self.observer = cache(self._new_observer)  # For the trained classifier or its copy, each traced once.
        self.journal = Journal()
        self.selected_step = 0

    @property
    def step(self) -> int:
        return int(self.method.step.numpy())

    @property
    def variables(self) -> list:
        """All that a run's future depends on. Noise and the order of batches follow from the step."""
        states = [variable for optimizer in self.method.optimizers for variable in optimizer.variables]
        return [*self.method.weights, *states, *self.selection.variables]

    def _new_observer(self, classifier: Classifier) -> Observe:
        return self._probe_observer if self.recipe.train.probe_only else Observer(classifier)

    @cached_property
    def _probe_observer(self) -> CachedObserver:
        return CachedObserver(self.method.classifier, last_layer(self.method.classifier)[0])

    @cached_property
    def _evaluate(self) -> Logits | Observe:
        classifier = self.method.classifier
        return Logits(classifier, after=self._stored) if self._stored else self.observer(classifier)

    @cached_property
    def _train_inputs(self) -> Examples:
        return with_features(self.train, self.method.classifier, self._stored) if self._stored else self.train

    @cached_property
    def _validation_inputs(self) -> Examples:
        return with_features(self.validation, self.method.classifier, self._stored) if self._stored else self.validation

    @property
    def processor_seconds(self) -> float:
        """Over all threads, and all the processes that the run has been resumed in."""
        return time.process_time() - self._began

    def save(self, folder: Path) -> None:
        self.journal.processor_seconds = self.processor_seconds
        checkpoints.save(folder, self.step, self.variables, asdict(self.journal))

    def restore(self, folder: Path) -> None:
        if notes := checkpoints.restore(folder, self.variables):
            self.journal = Journal(**notes)
            self._began -= self.journal.processor_seconds
            log.info("Resuming from step %d.", self.step)

    def _follow_chief(self) -> None:
        """Gives every worker the chief's state, which may have come from its checkpoint."""
        if self.workers.count > 1:
            message = io.BytesIO()
            checkpoints.write(message, self.variables if self.workers.is_chief else [], {})
            _, values = checkpoints.read(io.BytesIO(self.workers.from_chief(message.getvalue())))
            for variable, value in zip(self.variables, values, strict=True):
                variable.assign(value)

    def fit(self, folder: Path | None = None, on_record: Callable[[dict[str, float]], None] | None = None) -> None:
        """Trains to the last step, with checkpoints in `folder`, and leaves the selected weights in the method."""
        if self.step < self.recipe.train.steps:
            _ = self._train_inputs  # Now, on the GPU: replicas' input pipelines are made under the CPU.
        if not self.step and self.workers.is_chief and self._last_layer:
            (self._probe_everything if self.recipe.train.probe_only else self._probe)(*self._last_layer)
        self._follow_chief()
        steps = range(self.step, self.recipe.train.steps)
        if steps:
            with progress.task("Training", steps.stop, steps.start) as advance, noting_signals() as signals:
                monitor = Monitor(self, folder, on_record, advance, signals)
                compiling = devices.xla_between_exchanges() if self.compiles_in_parts else nullcontext()
                with warnings.catch_warnings(), compiling:
                    warnings.filterwarnings("ignore", "Your input ran out of data")  # In a last, shorter execution.
                    self.method.fit(
                        self.batches(steps), steps_per_epoch=len(steps), shuffle=False, verbose=0, callbacks=monitor
                    )
        self.selected_step = self.selection.apply(self._clean_batches())

    def batches(self, steps: range) -> tf.data.Dataset:
        replicas = self.replicas
        if replicas == 1:
            return training_batches(self._train_inputs, self.order, steps)

        def own_share(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = replicas // context.num_input_pipelines
            own = range(context.input_pipeline_id * count, (context.input_pipeline_id + 1) * count)
            shares = [training_batches(self._train_inputs, self.order, steps, replica, replicas) for replica in own]
            return tf.data.Dataset.choose_from_datasets(shares, tf.data.Dataset.range(count).repeat())

        return self.strategy.distribute_datasets_from_function(own_share)

    def validate(self) -> float:
        examples = self._validation_sample() or self._validation_inputs
        is_shipped = self.step == self.recipe.train.steps and self.recipe.train.select == "last" and not self._stored
        evaluate = self._evaluate
        if is_shipped and self.method.compute_dtype != "float32" and not self.recipe.train.probe_only:
            evaluate = Observer(float32_copy(self.method.classifier))
        logits = evaluate(examples, "Validating")
        if isinstance(logits, Outputs):
            self.validation_outputs, logits = logits if is_shipped else None, logits.logits
        if not np.isfinite(logits).all():
            raise RunError(f"The logits are not finite after step {self.step}. Lower train.optimizer.learning_rate.")
        known = np.flatnonzero(examples.labels >= 0)
        self.validation_loss = float(-log_softmax(logits, axis=1)[known, examples.labels[known]].mean())
        return score(examples.labels, softmax(logits, axis=1), self.classes)[self.recipe.train.metric]

    def _validation_sample(self) -> Examples | None:
        """For a validation that only draws the curve, and would cost too much beside the steps before it."""
        train = self.recipe.train
        # A sample could lack a rare class, and stored features cost next to nothing.
        if self.step == train.steps or train.select in ("best", "swad") or train.metric != "accuracy" or self._stored:
            return None
        size = max(_FEWEST_VALIDATED, train.steps * train.batch_size // train.validations // 10)
        rows = np.flatnonzero(self.validation.labels >= 0)
        return self.validation[rows[evenly_spaced(len(rows), size)]] if size < len(rows) else None

    def _probe_everything(self, layer: keras.layers.Dense, _: object) -> None:
        train, embedding = self.train, self._probe_observer.embedding(self.train)
        weights = weights_as_in_batches(
            train.index.domains, train.labels, balance_classes=self.recipe.data.balance_classes
        )
        fit_last_layer(layer, embedding, train.labels, weights)

    def _probe(self, layer: keras.layers.Dense, head: Callable[[tf.Tensor], tf.Tensor]) -> None:
        classifier, settings = self.method.classifier, self.recipe.train
        done = len(classifier.stages_up_to(self._stored)) if self._stored else 0

        def features_of(inputs: tf.Tensor) -> tf.Tensor:
            for stage in [*classifier.stages[done:-1], head]:
                inputs = stage(inputs)
            return tf.cast(inputs, tf.float32)

        # The batches that would follow training's last, so they are balanced as its own are.
        count = math.ceil(min(settings.probe_images, len(self.train)) / settings.batch_size)
        batches = [self.order.rows(settings.steps + number) for number in range(count)]
        # Fine-tuning will normalise by these images' statistics, and not by those of the pretraining.
        recompute_batch_norm(classifier, (self._unvaried(self.train, rows) for rows in batches[:10]))
        compute, features = tf.function(features_of, autograph=False), []
        with progress.task("Probing", count) as advance:
            for rows in batches:
                features.append(compute(self._unvaried(self._train_inputs, rows)).numpy())
                advance(1)
        fit_last_layer(layer, np.concatenate(features), self.train.labels[np.concatenate(batches)])

    def _trained_shapes(self) -> list[tuple[int, ...]]:
        """Of the stages' outputs that a step keeps for its gradients."""
        classifier = self.method.classifier
        return [
            shape
            for stage, shape in zip(classifier.stages, classifier.feature_shapes.values(), strict=False)
            if stage.trainable
        ]

    def _clean_batches(self) -> Iterator[tf.Tensor]:
        return (self._unvaried(self.train, self.order.rows(step)) for step in range(_BATCH_NORM_BATCHES))

    def _unvaried(self, examples: Examples, rows: np.ndarray) -> tf.Tensor:
        images = tf.cast(examples.images.read(rows), tf.float32)
        return images if self.method.augment is None else self.method.augment(images, training=False)

    def _check_images(self, sources: Sources) -> None:
        if (broken := self.images.unreadable) and not self.recipe.data.skip_broken:
            listing = "".join(f"\n  {path}: {reason}" for path, reason in sorted(broken.items()))
            raise InputError(
                f"{len(broken)} source images cannot be read:{listing}\n"
                "Replace or remove them, or skip them with --set data.skip_broken=true."
            )
        if self.train.index.domain_names != sources.domains or not (self.validation.labels >= 0).any():
            raise InputError(
                "A source domain, or the validation set, has no readable image that is not a copy of another. "
                "Run `dgtf data check`, and add different images."
            )
