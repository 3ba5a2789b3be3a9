"""What the processes of one run tell each other, beside gradients. They need share no disk."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from dgtf.errors import InputError, RunError
from dgtf.keras_internals import spans_workers

_SHARED_ERRORS = {error.__name__: error for error in (InputError, RunError)}
_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError)


class Workers:
    """All of them must call the same methods in the same order. A lone process is its own chief."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        is_shared = spans_workers(strategy)
        self._own_replicas = len(strategy.extended.worker_devices) if is_shared else strategy.num_replicas_in_sync
        self.count = strategy.num_replicas_in_sync // self._own_replicas
        self.is_chief = self.count == 1 or strategy.extended.should_checkpoint
        self._sum = tf.function(self._add_up, autograph=False)

    def any(self, flag: bool) -> bool:
        return flag if self.count == 1 else bool(self._sum(np.array([flag], np.int64))[0])

    def from_chief(self, message: bytes) -> bytes:
        """The chief's `message`, on every worker."""
        length = int(self._sum(np.array([len(message) if self.is_chief else 0], np.int64))[0])
        words = np.zeros(length // 8 + 1, np.int64)
        if self.is_chief:
            words.view(np.uint8)[:length] = np.frombuffer(message, np.uint8)
        return self._sum(words).numpy().tobytes()[:length]

    def on_chief(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Only the chief does `work`. All get its result, which must suit JSON, or its refusal."""
        if self.count == 1:
            return work(*arguments, **options)
        try:
            outcome = {"result": work(*arguments, **options) if self.is_chief else None}
        except (InputError, RunError) as error:
            outcome = {"error": type(error).__name__, "message": str(error)}
        outcome = json.loads(self.from_chief(json.dumps(outcome).encode()))
        if "error" in outcome:
            raise _SHARED_ERRORS[outcome["error"]](outcome["message"])
        return outcome["result"]

    def check_same(self, what: str, own: Any) -> None:
        """Stops every worker unless each one's `own`, which must suit JSON, equals the chief's."""
        if self.count > 1 and self.any(json.loads(self.from_chief(json.dumps(own).encode())) != own):
            raise InputError(f"The workers differ in their {what}. Start each with the same command and images.")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Explains the error with which TensorFlow meets the loss of a worker."""
        try:
            yield
        except _LOST as error:
            if self.count == 1:
                raise
            raise RunError(
                "Another worker has stopped or cannot be reached. Start them all again with --resume, "
                "to go on from the chief's newest checkpoint."
            ) from error

    def _add_up(self, values: tf.Tensor) -> tf.Tensor:
        def once_for_each_worker(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            return tf.zeros_like(values) if context.replica_id_in_sync_group % self._own_replicas else values

        shares = self._strategy.experimental_distribute_values_from_function(once_for_each_worker)
        return self._strategy.reduce("SUM", shares, axis=None)
