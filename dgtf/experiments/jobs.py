"""How many runs of a sweep go on at once, and each one's share of the machine."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import TypeVar

from dgtf.experiments.launching import STOPPED, Job, interrupted_by_sigterm
from dgtf.recipe.schema import Recipe
from dgtf.training.hardware import machine

T = TypeVar("T")
R = TypeVar("R")

_THREADS = "TF_NUM_INTRAOP_THREADS"
_BASE_BYTES = 1.5 * 2**30
# For each pixel of a batch. The first is from VDN's peaks on ResNet-18, and the second is a cautious guess.
_PIXEL_BYTES, _LARGE_PIXEL_BYTES = 4_000, 16_000


def shares(recipes: Sequence[Recipe], runs: int, jobs: int | None = None) -> list[dict[str, str]]:
    """For each job, what its runs' environment has beyond this process's."""
    gpus, each = machine.visible_gpus(), max(recipe.train.gpus or 1 for recipe in recipes)
    groups = [",".join(gpus[at : at + each]) for at in range(0, len(gpus) - each + 1, each)]
    count = max(1, min(runs, jobs or len(groups) or _fitting_a_cpu(recipes)))
    if count == 1:
        return [{}]
    found = []
    for number in range(count):
        threads = str(max(1, (machine.cores() + number) // count))
        pools = (_THREADS, "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
        share = {pool: threads for pool in pools if pool not in os.environ}
        found.append(share | ({"CUDA_VISIBLE_DEVICES": groups[number % len(groups)]} if groups else {}))
    return found


def side_by_side(work: Callable[[T, Job], R], items: Sequence[T], environments: Sequence[dict[str, str]]) -> list[R]:
    """`work(item, job)` for each item, in whichever job is free. An error or a signal stops them all, and they save."""
    jobs, free = [Job(environment) for environment in environments], SimpleQueue[Job]()
    for job in jobs:
        free.put(job)

    def take_up(item: T) -> R:
        job = free.get()
        try:
            if job.is_stopped:
                raise KeyboardInterrupt
            return work(item, job)
        except BaseException:
            stop()  # Here, before this thread takes up another.
            raise
        finally:
            free.put(job)

    def stop() -> None:
        for job in jobs:
            job.stop()

    with interrupted_by_sigterm(), ThreadPoolExecutor(len(jobs)) as pool:
        try:
            futures = [pool.submit(take_up, item) for item in items]
            wait(futures)
        except KeyboardInterrupt:
            stop()
            raise KeyboardInterrupt(STOPPED) from None
    if errors := [error for future in futures if (error := future.exception())]:
        raise next((error for error in errors if isinstance(error, Exception)), KeyboardInterrupt(STOPPED))
    return [future.result() for future in futures]


def _fitting_a_cpu(recipes: Sequence[Recipe]) -> int:
    """A core does more in a run of its own than as one more thread of another."""
    if _THREADS in os.environ:  # Whoever set it is dividing the machine already.
        return 1
    return int(min(machine.cores(), 0.8 * machine.memory_bytes() / max(map(_peak_bytes, recipes))))


def _peak_bytes(recipe: Recipe) -> float:
    each = _PIXEL_BYTES if recipe.model.backbone in ("convnet", "resnet18") else _LARGE_PIXEL_BYTES
    return _BASE_BYTES + each * recipe.train.batch_size * math.prod(recipe.data.image_size)
